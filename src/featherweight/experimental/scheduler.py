"""Runs components one after another, or several in one training loop."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from featherweight.conf.config import merged
from featherweight.conf.schema import ANY_FRAMEWORK
from featherweight.config import checks
from featherweight.config.aware_training import AWARE_TRAINING
from featherweight.experimental.common.criterion import BY_NAME
from featherweight.experimental.component import Component
from featherweight.experimental.distillation import Distillation
from featherweight.experimental.inputs import Function
from featherweight.experimental.quantization import Quantization
from featherweight.experimental.settings import Settings, family
from featherweight.model import Model
from featherweight.quantization.log import Log


class Scheduler(checks.Declared):
    """Each component gets the model that the one before it returned, and the scheduler's functions if it has any."""

    train_func = Function()
    eval_func = Function()
    components: list[Component]

    def __init__(self) -> None:
        self.components = []
        self._model: Any = None
        self._given: dict[str, Any] = {}

    @property
    def model(self) -> Any:
        return self._model

    @model.setter
    def model(self, model: Any) -> None:
        self._model = Model(model)

    def append(self, *args: Component) -> None:
        self.components += _components(args)

    def combine(self, *args: Component) -> Component:
        """One component with the hooks and settings of all. Append it to run it."""
        if len(parts := _components(args)) < 2 or len(set(map(id, parts))) < len(parts):
            raise checks.expected("what is combined", "two or more different components", parts)
        settings = [part._settings() for part in parts]
        frameworks = {family(x["model.framework"]) for x in settings} - {ANY_FRAMEWORK}
        for name, values in (("framework", frameworks), ("device", {x["device"] for x in settings})):
            if len(values) > 1:
                raise checks.ArgumentError(
                    f"Combined components need one {name}, found {' and '.join(sorted(values))}."
                )
        return Combination(parts)

    def __call__(self) -> Any:
        """The last component's wrapper, or None if a quantization met no goal."""
        if self._model is None or not self.components:
            raise checks.ArgumentError("A Scheduler needs a model and a component. Set `model`, and call `append`.")
        for component in self.components[1:]:
            self._rehearse(component)
        for component in self.components:
            self._hand_over(component)
            if (result := component()) is None:
                Log().warn(f"The scheduler returns None, as {component!r} did. Its `model` is the one before that.")
                return None
            self.model = result
        return self._model

    def fit(self) -> Any:
        return self()

    def _rehearse(self, component: Component) -> None:
        """So that a mistake in a later component does not wait for the training of those before it."""
        self._hand_over(component)
        if type(component).pre_process is Component.pre_process:  # a subclass's own may be costly, or not repeatable
            try:
                component.pre_process()
                component._start()
            finally:
                component._drop_run()

    def _hand_over(self, component: Component) -> None:
        component.model = self._model
        for name, function in self._given.items():
            is_idle = name == "train_func" and isinstance(component, Quantization) and not component._trains
            if function is not None and not is_idle:
                setattr(component, name, function)


class Combination(Component):
    """Its parts are its techniques, so their own hooks fire too. It trains once, and does not tune quantization."""

    _must_train = True
    _parts: list[Component]

    def __init__(self, parts: Sequence[Component]) -> None:
        self._parts = [x for part in parts for x in (part._parts if isinstance(part, Combination) else [part])]
        conf = merged([x.conf for x in self._parts], [x._train_key for x in self._parts])
        names = ("Quantization" if isinstance(x, Quantization) else type(x).__name__ for x in self._parts)
        super().__init__(conf, list(names))
        self._registered = [hook for part in parts if isinstance(part, Combination) for hook in part._registered]
        for part in (x for x in self._parts if isinstance(x, Quantization) and not x._trains):
            if part._settings().states("quantization.approach"):
                self._log.no_effect("quantization.approach", f"a combination uses {AWARE_TRAINING}")

    def _input(self, name: str) -> Any:
        inputs = super()._input(name), *(part._input(name) for part in self._parts)
        return next((x for x in inputs if x is not None), None)

    def _task_criterion(self, settings: Settings) -> dict[str, Any]:
        """Any loss on the labels that a config names, or else the one that goes with distillation."""
        distiller = next((x for x in self._parts if isinstance(x, Distillation)), None)
        others = (x._settings()[f"{x._train_key}.criterion"] for x in self._parts if x is not distiller)
        named = next((x for x in (settings["train.criterion"], *others) if x and next(iter(x)) not in BY_NAME), None)
        return named or (distiller._task_criterion(settings) if distiller else super()._task_criterion(settings))

    def _techniques(self) -> Iterable[object]:
        if self._model is None:
            return []
        self.prepare()
        for part in self._parts:
            part._drop_run()
            part.model, part._quantizes = self._model, False
            part._start()
        # Quantization goes on last, so that another part's error leaves the module without it.
        return [*self._parts, *super()._techniques()]


def _components(given: Sequence[Any]) -> list[Component]:
    return [checks.instance_of(Component)("a component", x) for x in given]
