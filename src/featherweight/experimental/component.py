"""The base of the components: a model, a config, hooks, and the three stages of a run."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

from featherweight.conf.config import Conf, Source
from featherweight.conf.dotdict import DotDict
from featherweight.config import checks, options
from featherweight.engine.core.errors import OrderError
from featherweight.engine.core.lifecycle import Lifecycle
from featherweight.experimental.configs import aware_config
from featherweight.experimental.hooks import Hooked
from featherweight.experimental.inputs import Checked, Function, Kept, Loader, limited
from featherweight.experimental.scoring import ACCURACY, as_step, metric_for, module_scorer
from featherweight.experimental.settings import IDLE, Settings
from featherweight.metric.catalog import as_metric
from featherweight.model import BaseModel, Model, is_module
from featherweight.quantization.log import Log


class Component(Hooked, checks.Declared):
    """Calling it runs `pre_process`, `execute` and `post_process`. What the script leaves unset comes from the config.

    `combination` has the class names of the components that it stands for.
    """

    train_func = Function()
    eval_func = Function()
    train_dataloader = Loader("{train}")
    eval_dataloader = Loader(ACCURACY)
    metric = Checked(as_metric)
    postprocess = Checked(as_step)
    conf: Conf
    combination: Sequence[str] | None
    last_score: Any = None
    """Of the trained model, if there was an evaluator."""

    # A subclass's own stages need what the public names refuse to give, and 2.x has it under these.
    _train_func, _eval_func = Kept("train_func"), Kept("eval_func")
    _train_dataloader, _eval_dataloader = Kept("train_dataloader"), Kept("eval_dataloader")

    _conf_type: ClassVar[type[Conf]] = Conf
    _train_key = "train"
    _must_train = False

    def __init__(self, conf_fname_or_obj: Conf | Source = None, combination: Sequence[str] | None = None) -> None:
        super().__init__()
        self.conf = conf_fname_or_obj if isinstance(conf_fname_or_obj, Conf) else self._conf_type(conf_fname_or_obj)
        self.combination = combination
        self._model: Any = None
        self._given: dict[str, Any] = {}
        self._made: dict[str, Any] = {}
        self._log, self._quantizes = Log(), False

    @property
    def cfg(self) -> DotDict:
        return self.conf.usr_cfg

    @cfg.setter
    def cfg(self, settings: DotDict) -> None:
        self.conf.usr_cfg = checks.instance_of(DotDict)("cfg", settings)

    @property
    def framework(self) -> str | None:
        """The config's, or else the model's."""
        return self._settings().framework(self._model)

    @property
    def model(self) -> Any:
        """The wrapper."""
        return self._model

    @model.setter
    def model(self, model: Any) -> None:
        wrapper = Model(model)
        self._settings().framework(wrapper)
        if wrapper is not self._model:
            self._drop_run()
            self._model = wrapper

    def prepare(self) -> None:
        """Registers the hooks of quantization-aware training, if the combination includes Quantization."""
        if "Quantization" in (self.combination or ()):
            self.prepare_qat()

    def prepare_qat(self) -> None:
        """Registers the hooks of quantization-aware training: `on_train_end` then leaves the model in integers."""
        if not self._quantizes and self._lifecycle and not self._lifecycle.ended:
            if self._lifecycle.begun:
                raise OrderError("prepare_qat was called after training began. Call it before on_train_begin.")
            self._drop_run()
        self._quantizes = True

    def pre_process(self) -> None:
        """Checks the config and the inputs, and makes the training and evaluation functions that were not set."""
        if self._lifecycle and (self._lifecycle.ended or not self._lifecycle.begun):
            self._drop_run()  # the config may have been edited since
        self._made.clear()
        self._require_model()
        self.prepare()
        self._made |= self._functions(self._settings())

    def execute(self) -> Any:
        """Trains, takes any model that the training function returns, and evaluates. Returns the wrapper."""
        if "train_func" not in self._made:
            self._made |= self._functions(self._settings())
        if train := self._made["train_func"]:
            self._train(train)
        self._score()
        return self._model

    def post_process(self) -> None:
        """For subclasses: the last stage of a run."""

    def __call__(self) -> Any:
        with self._settings().as_options():
            options.reseed()
            try:
                self.pre_process()
                result = self.execute()
                self.post_process()
            except BaseException:
                self._drop_run()
                raise
        return self._result(result)

    def fit(self) -> Any:
        return self()

    def __repr__(self) -> str:
        return f"Combination of {','.join(self.combination)}" if self.combination else "Base Component"

    def _settings(self) -> Settings:
        return Settings(self.conf, self._log)

    def _input(self, name: str) -> Any:
        """What the script set."""
        return self._given.get(name)

    def _result(self, executed: Any) -> Any:
        """A subclass's `execute` need not return the model."""
        return self._model if executed is None else executed

    def _functions(self, settings: Settings) -> dict[str, Any]:
        """Raises what would stop a run."""
        self._check(settings)
        return {"train_func": self._trainer(settings), "eval_func": self._evaluator(settings)}

    def _check(self, settings: Settings) -> None:
        self._require_model()
        settings.warn_idle(IDLE | self._idle(settings))

    def _idle(self, settings: Settings) -> dict[str, str]:
        reasons = dict.fromkeys(("tuning.tensorboard", "tuning.workspace.resume"), "only Quantization runs trials")
        reasons |= {"device": "a model is trained on the device that it is on"} if settings["device"] != "cpu" else {}
        key = f"{self._train_key}.frequency"
        return reasons | ({key: "only Distillation evaluates between epochs"} if settings[key] != 1 else {})

    def _require_model(self) -> None:
        if self._model is None:
            raise checks.ArgumentError(f"{type(self).__name__} has no model. Set its `model` before you run it.")

    def _module(self, purpose: str) -> Any:
        self._require_model()
        if not is_module(self._model):
            raise checks.ArgumentError(f"{purpose} needs a PyTorch module, found a model of {self.framework}.")
        return self._model.unwrapped

    def _trainer(self, settings: Settings) -> Callable[[Any], Any] | None:
        if (given := self._input("train_func")) is not None:
            return given
        is_described = settings.states(self._train_key) or self._input("train_dataloader") is not None
        if not (is_described or self._must_train or self._quantizes):
            return None
        self._module("A training loop from the config")
        from featherweight.experimental.loop import Loop

        return Loop(self, settings)

    def _task_criterion(self, settings: Settings) -> dict[str, Any]:
        return settings[f"{self._train_key}.criterion"] or {"CrossEntropyLoss": {}}

    def _evaluation(self, settings: Settings) -> tuple[Any, Any, Any]:
        """The function, or else the dataloader and the metric, or none of them."""
        if (function := self._input("eval_func")) is not None:
            for name in (x for x in ("metric", "postprocess") if self._input(x) is not None):
                self._log.no_effect(name, "eval_func outranks it")
            return function, None, None
        if (loader := self.eval_dataloader) is None:
            if self.metric is not None or settings.states(ACCURACY):
                self._log.no_effect("The metric", f"there is no eval_dataloader, and no {ACCURACY}.dataloader")
            return None, None, None
        metric = metric_for(settings, self.metric, self.postprocess)
        return None, limited(loader, settings, f"{ACCURACY}.iteration"), metric

    def _evaluator(self, settings: Settings) -> Callable[[Any], Any] | None:
        function, loader, metric = self._evaluation(settings)
        return function if loader is None else module_scorer(metric, loader, self._module("eval_dataloader"))

    def _techniques(self) -> Iterable[object]:
        if not self._quantizes or self._model is None:
            return []
        module = self._module("Quantization-aware training")
        from featherweight.training.quantizing import AwareTraining

        return [AwareTraining(module, aware_config(self._settings()))]

    def _fire(self, scope: str, *arguments: Any) -> Any:
        if self._model is None and (self._must_train or self._quantizes):
            self._log.warn(f"The hooks of {self!r} compress nothing until its `model` is set.")
        return super()._fire(scope, *arguments)

    def _optimizer(self) -> Any:
        """For the config's loop, which makes its own if there is none."""
        return self._input("optimizer")

    def _begin(self, dataloader: Any = None) -> None:
        """Once, and through the method, which a subclass may have overridden with or without the argument."""
        if not (self._lifecycle and self._lifecycle.begun):
            takes_loader = dataloader is not None and inspect.signature(self.on_train_begin).parameters
            self.on_train_begin(*[dataloader] if takes_loader else [])

    def _train(self, train: Callable[[Any], Any]) -> None:
        lifecycle = self._lifecycle = self._start() or Lifecycle(self._registered)
        if self._input("train_func") is not None:  # the config's loop begins with its own loader
            self._begin(None if self._input("train_dataloader") is None else self.train_dataloader)
        trained = train(self._model.model)
        if not lifecycle.ended:
            self.on_train_end()
            lifecycle.on_train_end()  # if an override did not pass it on
        self._adopt(trained)

    def _adopt(self, trained: Any) -> None:
        """Training functions also return None, or a loss."""
        native = self._model.model
        if trained is native or not (is_module(trained) or isinstance(trained, BaseModel | type(native))):
            return
        if self._quantizes:
            from featherweight.training.quantizing import convert_copy

            convert_copy(Model(trained).unwrapped)  # type: ignore[attr-defined]
        self._model.model = trained.model if isinstance(trained, BaseModel) else trained

    def _score(self) -> Any:
        if evaluate := self._made.get("eval_func"):
            self.on_before_eval()
            self.last_score = evaluate(self._model.model)
            self.on_after_eval()
            self._log.note(f"The model scores {self.last_score}.")
        return self.last_score
