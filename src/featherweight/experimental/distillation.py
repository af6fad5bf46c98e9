"""The component of distillation."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from featherweight.conf.config import Conf, DistillationConf, Source
from featherweight.config import DistillationConfig, checks
from featherweight.config.distillation import LossConfig, SelfKnowledgeDistillationLossConfig
from featherweight.experimental.best_epoch import BestEpoch
from featherweight.experimental.common.criterion import BY_NAME, DistillationLoss, task_criterion
from featherweight.experimental.component import Component
from featherweight.experimental.scoring import higher_is_better
from featherweight.experimental.settings import Settings
from featherweight.model import Model, is_module


class Distillation(Component):
    """Trains the student in place. With an evaluator it scores each epoch, and ends with the best one's weights."""

    student_model = Component.model
    best_score: Any = None

    _conf_type = DistillationConf
    _train_key = "distillation.train"
    _must_train = True

    def __init__(self, conf_fname_or_obj: Conf | Source = None) -> None:
        super().__init__(conf_fname_or_obj)
        self._best: BestEpoch | None = None
        self._from_config: dict[str, tuple[object, Any]] = {}

    @property
    def teacher_model(self) -> Any:
        return self._input("teacher_model")

    @teacher_model.setter
    def teacher_model(self, model: Any) -> None:
        if model is not None and not is_module(model):
            raise checks.expected("teacher_model", "a torch.nn.Module", model)
        self._drop_run()
        self._given["teacher_model"] = None if model is None else Model(model)

    @property
    def criterion(self) -> Any:
        """The script's, or else the config's."""
        if (given := self._input("criterion")) is not None:
            return given
        key, settings = f"{self._train_key}.criterion", self._settings()
        ((name, arguments),) = (settings[key] or {"KnowledgeDistillationLoss": {}}).items()
        if name not in BY_NAME:
            raise settings.error(key, f"{name} distils nothing. Choose from {', '.join(BY_NAME)}.")
        return self._described("criterion", settings[key], lambda: BY_NAME[name](**arguments))

    @criterion.setter
    def criterion(self, criterion: Any) -> None:
        if not isinstance(criterion, LossConfig | None):
            raise checks.expected("criterion", "one of experimental.common.criterion, or a loss config", criterion)
        if self._lifecycle and criterion is not self.criterion:
            self._drop_run()
        self._given["criterion"] = criterion

    @property
    def optimizer(self) -> Any:
        """The script's, or else the config's for the student."""
        if (given := self._input("optimizer")) is not None or self._model is None:
            return given
        from featherweight.experimental.loop import optimizer_for

        settings, parameters = self._settings(), list(self._module("Distillation").parameters())
        basis = settings[f"{self._train_key}.optimizer"], list(map(id, parameters))
        return self._described("optimizer", basis, lambda: optimizer_for(settings, self._train_key, parameters))

    @optimizer.setter
    def optimizer(self, optimizer: Any) -> None:
        if optimizer is not None and not all(callable(getattr(optimizer, x, None)) for x in ("step", "zero_grad")):
            raise checks.expected("optimizer", "a torch.optim.Optimizer", optimizer)
        self._given["optimizer"] = optimizer

    def create_criterion(self) -> None:
        """Keeps the config's criterion as the script's own."""
        self.criterion = self.criterion

    def create_optimizer(self) -> None:
        """Keeps the config's optimizer as the script's own."""
        self.optimizer = self.optimizer

    def prepare(self) -> None:
        """Checks the teacher and the criterion against the student."""
        super().prepare()
        self._start()

    def on_post_forward(self, input: Any, teacher_output: Any = None) -> None:
        """For a loop that calls `criterion(output, labels)` next."""
        criterion = checks.instance_of(DistillationLoss)("criterion", self.criterion)
        criterion.teacher_model_forward(input)
        criterion.teacher_outputs = teacher_output

    def __repr__(self) -> str:
        return "Distillation"

    def _described(self, name: str, basis: object, make: Callable[[], Any]) -> Any:
        """The same object until what it was made from changes, since a script may adjust it before the run."""
        if name not in self._from_config or self._from_config[name][0] != basis:
            self._from_config[name] = basis, make()
        return self._from_config[name][1]

    def _optimizer(self) -> Any:
        return self.optimizer

    def _check(self, settings: Settings) -> None:
        super()._check(settings)
        self._module("Distillation")

    def _idle(self, settings: Settings) -> dict[str, str]:
        return {key: reason for key, reason in super()._idle(settings).items() if not key.endswith("frequency")}

    def _task_criterion(self, settings: Settings) -> dict[str, Any]:
        return task_criterion(self.criterion)

    def _techniques(self) -> Iterable[object]:
        if self._model is None:
            return []
        from featherweight.training.distilling import DistillationCallbacks

        criterion, settings = self.criterion, self._settings()
        teacher = self.teacher_model if self.teacher_model is not None else getattr(criterion, "teacher_model", None)
        if teacher is None and not isinstance(criterion, SelfKnowledgeDistillationLossConfig):
            raise checks.ArgumentError("Distillation has no teacher. Set its `teacher_model` before you run it.")
        conf = DistillationConfig(teacher, criterion, settings[f"{self._train_key}.optimizer"])
        technique = DistillationCallbacks(self._module("Distillation"), conf)
        if isinstance(criterion, DistillationLoss):
            criterion.distil = self.on_after_compute_loss
        return [technique, *super()._techniques()]

    def _train(self, train: Callable[[Any], Any]) -> None:
        lifecycle, self._best = self._start(), None
        # After quantization, the last epoch is the only one whose ranges are known.
        if lifecycle and self._made["eval_func"] and not self._quantizes:
            settings = self._settings()
            is_higher = higher_is_better(settings, self._evaluation(settings)[2])
            frequency, peers = settings[f"{self._train_key}.frequency"], lifecycle.techniques[0].peers  # type: ignore[attr-defined]
            self._best = BestEpoch(self._model.model, super()._score, is_higher, frequency, peers)
            lifecycle.techniques.append(self._best)
        super()._train(train)

    def _score(self) -> Any:
        if self._best is None or self._best.module is not self._model.model:
            self.best_score = super()._score()
        else:
            self.best_score = self.last_score = self._best.restore()
        return self.last_score
