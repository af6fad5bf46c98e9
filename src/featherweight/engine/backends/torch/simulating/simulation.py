"""Quantization simulated on a user's own module while it trains."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from dataclasses import asdict, astuple, replace
from typing import Any, Literal

import numpy as np
import torch

from featherweight.engine.backends.torch.calls import tensors_in
from featherweight.engine.backends.torch.integers.converted import convert
from featherweight.engine.backends.torch.integers.program import LayerProgram, Program
from featherweight.engine.backends.torch.integers.rounded import Rounded
from featherweight.engine.backends.torch.simulating.simulated_walk import SimulatedWalk, weight_gain_key
from featherweight.engine.backends.torch.walking.attachment import Controller
from featherweight.engine.backends.torch.walking.flow import Flow, Wiring
from featherweight.engine.backends.torch.walking.sites import Site
from featherweight.engine.backends.torch.walking.walk import repeated
from featherweight.engine.core.errors import InputError, OrderError, require_version
from featherweight.engine.core.graph import Layer
from featherweight.engine.core.plan import Quantizer
from featherweight.engine.core.ranges import LearnedGain, MovingRange, Schedule
from featherweight.engine.core.recipe import LayerChoice
from featherweight.engine.core.scheme import activation_grid, activation_scheme
from featherweight.engine.core.target import Target

STATE_VERSION = 1
_STATE_KEY = "featherweight"

_logger = logging.getLogger("featherweight")


class Simulation(Controller):
    """Every pass of a step uses the ranges that earlier steps left, so the first step has its activations in float.

    Only training passes change anything. The state travels in the metadata of the module's state dict,
    which adds no key.
    """

    def __init__(
        self, root: torch.nn.Module, choose: Callable[[Layer], LayerChoice], schedule: Schedule, target: Target
    ) -> None:
        super().__init__(root)
        self.schedule, self._choose, self._target = schedule, choose, target
        self.is_on = self.is_in_step = False
        self.step = 0
        self.flow, self.wiring = Flow(), Wiring()
        self.ranges: dict[str, MovingRange] = {}
        self.gains: dict[str, LearnedGain] = {}
        self.gradients: dict[str, torch.Tensor] = {}
        self.quantizers: dict[str, Quantizer] = {}
        self._choices: dict[str, LayerChoice] = {}
        self._repeated: set[str] = set()
        self._next_wiring: Wiring | None = None
        self._extremes: dict[str, tuple[float, float]] = {}
        self._is_driven = False
        self._first_entry: torch.nn.Module | None = None
        self._backward: Literal["none", "awaited", "done"] = "none"

    def choice(self, site: Site) -> LayerChoice:
        if site.name not in self._choices:
            self._choices[site.name] = self._choose(site.describe())
        choice = self._choices[site.name]
        # Inference may skip some of a layer's calls, and the others would then take the wrong ranges.
        is_unsure = site.kind == "linear" and choice.mode == "static" and site.name in self._repeated
        return replace(choice, mode="dynamic") if is_unsure else choice

    def layer_program(self, site: Site) -> LayerProgram:
        return LayerProgram.of(self.choice(site), site, self._target)

    def start(self, entry: torch.nn.Module) -> SimulatedWalk | None:
        if not self.is_on:
            return None
        trains = entry.training or (self.is_in_step and torch.is_grad_enabled())
        if torch._C._current_graph_task_id() != -1:  # a checkpoint around the module is being recomputed
            self._backward = "done"
            return SimulatedWalk(self, entry, trains=trains).fork()
        if torch.compiler.is_exporting():
            return SimulatedWalk(self, entry, trains=False)
        if self._backward == "done" or (self._backward == "none" and (entry is self._first_entry or not trains)):
            self._count_step()
        if trains and not self._is_driven and self._first_entry is None:
            self._first_entry = entry
        return SimulatedWalk(self, entry, trains=trains)

    def begin_step(self) -> None:
        self._count_step()
        self._is_driven = self.is_in_step = True

    def advance(self) -> None:
        """After an optimizer step."""
        self._is_driven, self.is_in_step = True, False
        self._advance()

    def observe(self, seen: Flow, extremes: dict[str, tuple[float, float]], result: Any, *, whole_model: bool) -> None:
        """Takes in what a training pass saw. It comes into use with the next step."""
        if self.flow.merge(seen):
            self._next_wiring = self._placed()
        if whole_model:
            self._require_layers()
        needed = set((self._next_wiring or self.wiring).placement.quantizer.values())
        for name in (name for name in extremes if name in needed and not math.isfinite(sum(extremes[name]))):
            raise InputError(
                f"The range of {self._describe(name)} is NaN or infinite at step {self.step}. "
                "Check the batch for NaN, and lower the learning rate if training has diverged."
            )
        for name, (low, high) in extremes.items():
            if math.isfinite(low + high):
                earlier = self._extremes.get(name, (low, high))
                self._extremes[name] = min(low, earlier[0]), max(high, earlier[1])
        if not self._is_driven:
            for output in (x for x in tensors_in(result) if x.grad_fn):
                self._backward = "awaited"
                output.register_hook(lambda _: setattr(self, "_backward", "done"))

    def convert(self) -> None:
        """Puts integer weights into the module, and a controller that runs them in the place of this one."""
        self._count_step()
        self._take_in()
        if not self.flow.inputs:
            raise OrderError(
                "No batch has run through the model in training mode, so its ranges are unknown. "
                "Train for a step or more before on_train_end, or use quantization.fit."
            )
        self._require_layers()
        if self.schedule.delay and self.step <= self.schedule.delay:
            _logger.warning("Training ended at step %d, within the delay: no step was quantized.", self.step)
        layers = {name: self.layer_program(site) for name, site in self.flow.sites.items()}

        def rounded(site: Site, weights: torch.Tensor) -> Rounded:
            assert site.storage
            gain = self.gains.get(weight_gain_key(site, layers[site.name]))
            return Rounded.nearest(site.name, weights, site.storage, layers[site.name], gain.value if gain else None)

        convert(self.root, self.flow.sites.values(), Program(layers, self.wiring, self.quantizers), rounded)

    def state(self) -> dict[str, Any]:
        """Plain numbers, text, lists and dicts."""
        self._count_step()
        return {
            "version": STATE_VERSION,
            "step": self.step,
            "flow": self.flow.to_json(),
            "ranges": {name: list(astuple(moving)) for name, moving in self.ranges.items()},
            "gains": {name: gain.to_json() for name, gain in self.gains.items()},
            "schedule": asdict(self.schedule),
        }

    def restore(self, state: dict[str, Any]) -> None:
        require_version("The checkpoint's quantization state", state["version"], STATE_VERSION)
        flow = Flow.from_json(state["flow"])
        for site in (site for site in flow.sites.values() if site.module not in self.modules):
            raise InputError(f"The checkpoint has a layer {site.name}, and this model has none. Is it another model's?")
        if state["schedule"] != asdict(self.schedule):
            _logger.warning(
                "The checkpoint was trained with %s. Training goes on as configured now.", state["schedule"]
            )
        self.step, self.flow, self.gradients, self._extremes = state["step"], flow, {}, {}
        self._first_entry, self._backward = None, "none"
        self.ranges = {name: MovingRange(*fields) for name, fields in state["ranges"].items()}
        self.gains = {name: LearnedGain.from_json(gain) for name, gain in state["gains"].items()}
        self._next_wiring = self._placed()
        self._take_in()

    def on_state_dict(self, state: dict[str, Any], prefix: str, metadata: dict[str, Any]) -> None:
        if self.flow.inputs:
            metadata[_STATE_KEY] = self.state()

    def on_load_state_dict(self, state: dict[str, Any], prefix: str, metadata: dict[str, Any]) -> None:
        if _STATE_KEY in metadata:
            self.restore(metadata[_STATE_KEY])

    def _count_step(self) -> None:
        """In a loop without step hooks, a step ends with its backward pass, or else when the module is next entered."""
        if self._first_entry is not None:
            self._advance()

    def _advance(self) -> None:
        self._first_entry, self._backward = None, "none"
        gradients, self.gradients = self.gradients, {}
        if gradients and self.schedule.moves_ranges(self.step):
            device = next(iter(gradients.values())).device
            joined = torch.cat([gradient.reshape(-1).to(device) for gradient in gradients.values()]).cpu().numpy()
            parts = np.split(joined, np.cumsum([gradient.numel() for gradient in gradients.values()])[:-1])
            for name, part in zip(gradients, parts, strict=True):
                self.gains.setdefault(name, LearnedGain()).update(part)
        self._take_in()
        self.step += 1

    def _take_in(self) -> None:
        for name, (low, high) in self._extremes.items():
            if name not in self.ranges or self.schedule.moves_ranges(self.step):
                self.ranges.setdefault(name, MovingRange()).add(low, high, self.schedule.momentum)
        self.wiring, self._next_wiring, self._extremes = self._next_wiring or self.wiring, None, {}
        self._choose_quantizers()

    def _placed(self) -> Wiring:
        self._repeated = repeated(self.flow.sites)
        return self.flow.wiring({name for name, site in self.flow.sites.items() if self.choice(site).mode == "static"})

    def _choose_quantizers(self) -> None:
        sites = self.flow.sites
        symmetric = {self.wiring.input_quantizer(x) for x, site in sites.items() if self.choice(site).symmetric_input}
        quantizers = {}
        for name in dict.fromkeys(self.wiring.placement.quantizer.values()):
            if moving := self.ranges.get(name):
                gain = float(self.gains[name].value) if name in self.gains else 1.0
                scheme = activation_scheme(moving.low, name in symmetric)
                quantizers[name] = Quantizer.of(activation_grid(scheme, gain * moving.low, gain * moving.high))
        self.quantizers = quantizers

    def _require_layers(self) -> None:
        if not self.flow.sites:
            raise InputError(
                "The model has nothing to quantize: it ran no convolution, matrix product, embedding or recurrent "
                "layer on its own parameters."
            )
        if all(self.choice(site).mode == "float" for site in self.flow.sites.values()):
            raise InputError(
                "The model has nothing to quantize: op_type_dict and op_name_dict leave every layer in fp32."
            )

    def _describe(self, tensor: str) -> str:
        reader = next((name for name in self.flow.sites if self.flow.input_of(name) == tensor), None)
        return f"the input of layer {reader}" if reader else f"the output of {tensor}"
