"""The component of quantization, after training or during it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from featherweight import quantization, training
from featherweight.conf.config import Conf, QuantConf, Source
from featherweight.config import AccuracyCriterion, PostTrainingQuantConfig
from featherweight.config.aware_training import AWARE_TRAINING
from featherweight.config.post_training import AUTO, STATIC
from featherweight.data import Datasets
from featherweight.experimental.component import Component
from featherweight.experimental.configs import approach_of, aware_config, post_training_config
from featherweight.experimental.inputs import Function, Loader
from featherweight.experimental.scoring import Announced
from featherweight.experimental.settings import Settings


class Quantization(Component):
    """A run returns the quantized model's wrapper, or None if no trial met the goal. `model` stays in float.

    `q_func` is the calibration function, or with quant_aware_training the training function.
    """

    calib_dataloader = Loader("quantization.calibration")
    calib_func = Function()
    q_func = Function("calib_func")

    _conf_type = QuantConf
    _train_key = "quantization.train"
    _must_train = True

    def __init__(self, conf_fname_or_obj: Conf | Source = None) -> None:
        super().__init__(conf_fname_or_obj)

    def dataset(self, dataset_type: str, *args: Any, **kwargs: Any) -> Any:
        """A built-in data set. Every framework has the same ones."""
        return Datasets(self.framework or "pytorch")[dataset_type](*args, **kwargs)

    def execute(self) -> Any:
        settings = self._settings()
        self._drop_run()
        self._quantizes = False  # `fit` brings its own technique
        with settings.as_options():
            return (self._made.pop("fit", None) or self._functions(settings)["fit"])()

    def __repr__(self) -> str:
        return "Quantization"

    @property
    def _trains(self) -> bool:
        return approach_of(self._settings()) == AWARE_TRAINING

    def _input(self, name: str) -> Any:
        if name == "train_func" and self._trains:
            return super()._input(name) or super()._input("calib_func")
        return super()._input(name)

    def _result(self, executed: Any) -> Any:
        return executed

    def _idle(self, settings: Settings) -> dict[str, str]:
        if self._trains:
            return {key: why for key, why in super()._idle(settings).items() if key.startswith(self._train_key)}
        return {self._train_key: f"it is for approach: {AWARE_TRAINING}"}

    def _functions(self, settings: Settings) -> dict[str, Any]:
        self._check(settings)
        is_unjudged = settings["tuning.exit_policy.performance_only"]
        evaluation = (None, None, None) if is_unjudged else self._evaluation(settings)
        conf = (aware_config if self._trains else post_training_config)(settings, evaluation[2])
        if is_unjudged:
            conf.accuracy_criterion, conf.tuning_criterion.timeout, conf.quant_level = AccuracyCriterion(), 0, "auto"
            evaluation = _any_model, None, None
        elif evaluation[0] is not None:
            evaluation = partial(self._evaluate, evaluation[0]), None, None
        elif evaluation[2] is not None and self._registered:
            evaluation = None, evaluation[1], Announced(evaluation[2], self.on_before_eval, self.on_after_eval)
        if settings["device"] != "cpu":
            raise settings.error("device", "device must be cpu: models are written for, and verified on, a CPU.")
        if isinstance(conf, PostTrainingQuantConfig):
            return {"fit": partial(quantization.fit, self._model, conf, *self._calibration(settings), *evaluation)}
        self._module("Quantization-aware training")
        return {"fit": partial(self._fit_aware, conf, self._trainer(settings), evaluation)}

    def _calibration(self, settings: Settings) -> tuple[Iterable[Any] | None, Callable[[Any], Any] | None]:
        for name in (x for x in ("train_func", "train_dataloader") if self._input(x) is not None):
            self._log.no_effect(name, f"it is for approach: {AWARE_TRAINING}")
        if (function := self._input("calib_func")) is not None:
            return None, function
        loader = self.calib_dataloader
        if loader is None and approach_of(settings) in (STATIC, AUTO) and (loader := self.eval_dataloader) is None:
            fix = "Set calib_dataloader in the script, or add quantization.calibration.dataloader."
            raise settings.error("quantization.calibration", f"There is nothing to calibrate on. {fix}")
        return loader, None

    def _evaluate(self, function: Callable[[Any], Any], model: Any) -> Any:
        self.on_before_eval()
        score = function(model)
        self.on_after_eval()
        return score

    def _fit_aware(self, conf: Any, train: Any, evaluation: tuple[Any, Any, Any]) -> Any:
        manager = training.prepare_compression(self._model, conf)
        manager.callbacks.techniques += self._registered
        self._lifecycle, result = manager.callbacks, None
        try:
            result = training.fit(manager, train, *evaluation)
        finally:
            self._lifecycle = None
            if result is None:
                manager.techniques["quantization"].detach()
        return result


def _any_model(model: Any) -> float:
    """Every trial meets the goal, so the first is kept: the config's own choices."""
    return 1.0
