"""Quantization-aware training of a PyTorch module, as a technique of the lifecycle."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from featherweight.config import QuantizationAwareTrainingConfig
from featherweight.engine.backends.torch.accumulation import FirstStep
from featherweight.engine.backends.torch.integers.converted import idle_layers, require_weights
from featherweight.engine.backends.torch.names import without_wrappers
from featherweight.engine.backends.torch.simulating.simulation import Simulation
from featherweight.engine.backends.torch.walking.attachment import clone, controller_of
from featherweight.engine.core.graph import Layer
from featherweight.engine.core.ranges import Schedule
from featherweight.engine.core.recipe import LayerChoice
from featherweight.engine.core.target import resolve_target
from featherweight.engine.tuning.space import Space
from featherweight.quantization.log import Log
from featherweight.quantization.rules import Rules
from featherweight.quantization.settings import check_settings


class AwareTraining:
    ends_last = True

    def __init__(self, module: torch.nn.Module, conf: QuantizationAwareTrainingConfig) -> None:
        require_weights(module)
        self.conf, self.log = conf, Log()
        check_settings(conf, self.log)
        self._rules = Rules(conf, self.log, for_modules=True, rename=partial(without_wrappers, module))
        # Training does the work of the post-training methods, so a search has only the layers' modes to choose.
        self.space = Space(
            ("static", "dynamic", "weight_only"),
            self._rules.layer_rules,
            rescalings=("none",),
            observers=("minmax",),
            roundings=("nearest",),
            bias_corrections=(False,),
        )
        self.converts = True
        """If not, the end of training leaves the module in float, and `converted_copy` gives the result."""
        self.restart(module, {})

    def restart(self, module: torch.nn.Module, choices: Mapping[str, LayerChoice]) -> None:
        """`choices` overrides the config for the layers that it names."""
        conf = self.conf
        counts = conf.delay, conf.freeze_ranges_after, conf.freeze_batchnorm_after
        schedule = Schedule(conf.range_method, float(conf.range_momentum), *counts)  # type: ignore[arg-type]
        self.simulation = Simulation(module, _Chooser(self.space, choices), schedule, resolve_target(None))
        self._first_step = FirstStep(module)

    def detach(self) -> None:
        """Leaves the module in float, as it is."""
        self.simulation.detach()

    def on_train_begin(self) -> None:
        self.simulation.peers.check()
        self.simulation.rescan()
        self.simulation.is_on = True
        if not self.simulation.root.training:  # if it is, some layers may be in eval mode on purpose
            self.simulation.root.train()

    def on_step_begin(self) -> None:
        self.simulation.begin_step()
        self._first_step.begin_batch()

    def on_before_optimizer_step(self) -> None:
        if not self.simulation.peers.accumulates:
            self.simulation.step -= self._first_step.end()  # any batches before this one only accumulated

    def on_after_optimizer_step(self) -> None:
        if self.simulation.peers.accumulates:
            return
        if not self._first_step.holds_back():
            self._first_step.end()
        self.simulation.advance()
        if self.simulation.step == 1 and self.simulation.flow.sites:
            self._rules.log_unmatched()

    def on_train_end(self) -> None:
        self.simulation.end()
        if self.converts:
            self.simulation.convert()
            self.log.left_idle(idle_layers(self.simulation.root))
        self._rules.log_unmatched()

    def converted_copy(self, trained: object) -> torch.nn.Module:
        """Of what a training function returned: the module, a copy or a wrapper of it, or anything else."""
        candidates = (
            [getattr(trained, "model", None), *trained.modules()] if isinstance(trained, torch.nn.Module) else []
        )
        prepared = (
            x for x in candidates if isinstance(x, torch.nn.Module) and isinstance(controller_of(x), Simulation)
        )
        module = clone(next(prepared, self.simulation.root))
        simulation = controller_of(module)
        assert isinstance(simulation, Simulation)
        simulation.convert()
        return module

    def state_dict(self) -> dict[str, Any]:
        return self.simulation.state()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.simulation.restore(state)

    def __repr__(self) -> str:
        return "Quantization Aware Training Callbacks"


def convert_copy(module: torch.nn.Module) -> None:
    """If it was copied from a module in training, which the end of that training does not reach."""
    if isinstance(simulation := controller_of(module), Simulation):
        simulation.convert()


class _Chooser:
    """A class, since it is copied and pickled with the module."""

    def __init__(self, space: Space, choices: Mapping[str, LayerChoice]) -> None:
        self._space, self._choices = space, choices

    def __call__(self, layer: Layer) -> LayerChoice:
        return self._choices.get(layer.name) or self._space.choice(layer)

    def __deepcopy__(self, memo: dict[int, Any]) -> _Chooser:
        return self
