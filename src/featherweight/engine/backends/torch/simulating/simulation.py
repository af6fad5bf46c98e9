"""Quantization simulated on a user's own module while it trains."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import torch

from featherweight.engine.backends.torch.arrays import device_of, is_host
from featherweight.engine.backends.torch.integers.converted import convert
from featherweight.engine.backends.torch.integers.program import LayerProgram, Program
from featherweight.engine.backends.torch.integers.rounded import Rounded
from featherweight.engine.backends.torch.ranks.peers import Peers
from featherweight.engine.backends.torch.ranks.pool import Pool
from featherweight.engine.backends.torch.ranks.team import Team
from featherweight.engine.backends.torch.simulating.observations import Observations, not_finite, take_in
from featherweight.engine.backends.torch.simulating.simulated_walk import SimulatedWalk, weight_gain_key
from featherweight.engine.backends.torch.simulating.steps import StepGuesser
from featherweight.engine.backends.torch.simulating.tables import Tables
from featherweight.engine.backends.torch.walking.attachment import Controller
from featherweight.engine.backends.torch.walking.flow import Flow, Wiring
from featherweight.engine.backends.torch.walking.sites import Site
from featherweight.engine.backends.torch.walking.walk import repeated
from featherweight.engine.core.errors import InputError, OrderError, require_version
from featherweight.engine.core.graph import Layer
from featherweight.engine.core.plan import Quantizer
from featherweight.engine.core.ranges import Schedule
from featherweight.engine.core.recipe import LayerChoice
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
        self.peers = Peers(root, "Quantization-aware training")
        super().__init__(root)
        self.schedule, self._choose, self._target = schedule, choose, target
        self.is_on = self.is_in_step = False
        self.step = 0
        self.flow, self.wiring = Flow(), Wiring()
        self.tables, self.observed = Tables({}, {}), Observations()
        self.quantizers: dict[str, Quantizer] = {}
        self.has_news = False
        """Whether the flow or the tables have changed on this rank alone."""
        self._choices: dict[str, LayerChoice] = {}
        self._repeated: set[str] = set()
        self._next_wiring: Wiring | None = None
        self._steps, self._pool = StepGuesser(self.peers, self._advance), Pool()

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
            self._steps.see_backward()
            return SimulatedWalk(self, entry, trains=trains).fork()
        if torch.compiler.is_exporting():
            return SimulatedWalk(self, entry, trains=False)
        self.peers.notice()
        self._steps.enter(entry, trains=trains)
        return SimulatedWalk(self, entry, trains=trains)

    def begin_step(self) -> None:
        self._steps.settle()
        self._steps.is_driven = self.is_in_step = True

    def advance(self) -> None:
        """After an optimizer step."""
        self._steps.is_driven, self.is_in_step = True, False
        self._advance()

    def observe(self, seen: Flow, reaches: dict[str, torch.Tensor], result: Any, *, whole_model: bool) -> None:
        """Takes in what a training pass saw. It comes into use with the next step."""
        if self.flow.merge(seen):
            self._next_wiring, self.has_news = self._placed(), True
        if whole_model:
            self._require_layers()
        needed, device = (self._next_wiring or self.wiring).placement.quantizer.values(), device_of(self.root)
        reaches = {name: reach.to(device) for name, reach in reaches.items()}
        for name in not_finite(reaches) if is_host(device) else ():  # a GPU leaves them out, without a look
            if name in needed:
                raise self._not_finite(name, f"at step {self.step}")
            del reaches[name]
        self.observed.add_reaches(reaches)
        self._steps.leave(result)

    def end(self) -> None:
        """Leaves every rank with the first one's state. That one waits for no other."""
        self._steps.settle()
        self._take_in(None)
        self.peers.end()
        board = self.peers.board
        if board and (state := board.hand_down_bytes(lambda: json.dumps(self.state()).encode())):
            self.restore(json.loads(state))

    def convert(self) -> None:
        """Puts integer weights into the module, and a controller that runs them in the place of this one."""
        self._steps.settle()
        self._take_in(None)
        if not self.flow.inputs:
            raise OrderError(
                "No batch has run through the model in training mode, so its ranges are unknown. "
                "Train for a step or more before on_train_end, or use quantization.fit."
            )
        self._require_layers()
        if self.schedule.delay and self.step <= self.schedule.delay:
            _logger.warning("Training ended at step %d, within the delay: no step was quantized.", self.step)
        layers = {name: self.layer_program(site) for name, site in self.flow.sites.items()}
        tables, needed = Tables(**self.tables.to_json()), self.wiring.placement.quantizer.values()
        for name in (name for name in needed if name in self.tables.rows and name not in tables.rows):
            raise self._not_finite(name, "at every step")

        def rounded(site: Site, weights: torch.Tensor) -> Rounded:
            assert site.storage
            gain = tables.gain(weight_gain_key(site, layers[site.name]))
            return Rounded.nearest(site.name, weights, site.storage, layers[site.name], gain)

        convert(self.root, self.flow.sites.values(), Program(layers, self.wiring, self._quantizers(tables)), rounded)

    def state(self) -> dict[str, Any]:
        """Plain numbers, text, lists and dicts."""
        self._steps.settle()
        own = {"step": self.step, "flow": self.flow.to_json(), **self.tables.to_json()}
        return {"version": STATE_VERSION, **own, "schedule": asdict(self.schedule)}

    def restore(self, state: dict[str, Any]) -> None:
        require_version("The checkpoint's quantization state", state["version"], STATE_VERSION)
        flow = Flow.from_json(state["flow"])
        for site in (site for site in flow.sites.values() if site.module not in self.modules):
            raise InputError(f"The checkpoint has a layer {site.name}, and this model has none. Is it another model's?")
        if state["schedule"] != asdict(self.schedule):
            _logger.warning(
                "The checkpoint was trained with %s. Training goes on as configured now.", state["schedule"]
            )
        self.step, self.flow, self.has_news = state["step"], flow, True
        self.tables, self.observed = Tables(state["ranges"], state["gains"]), Observations()
        self._steps.reset()
        self._next_wiring = self._placed()
        self._take_in(None)

    def on_state_dict(self, state: dict[str, Any], prefix: str, metadata: dict[str, Any]) -> None:
        if self.flow.inputs:
            metadata[_STATE_KEY] = self.state()

    def on_load_state_dict(self, state: dict[str, Any], prefix: str, metadata: dict[str, Any]) -> None:
        if _STATE_KEY in metadata:
            self.restore(metadata[_STATE_KEY])

    def _advance(self) -> None:
        self._steps.reset()
        self._take_in(self.peers.step())
        self.step += 1

    def _take_in(self, team: Team | None) -> None:
        observed, device = self.observed, device_of(self.root)
        is_new = not observed.fit_into(self.tables)
        if team:
            pack = lambda: observed.pack(self.tables, device, team.rank, team.size)  # noqa: E731
            packed = self._pool.sum(team, pack, self._agree, has_news=self.has_news or is_new)
        else:
            self.has_news |= is_new
            self._add_names(list(observed.reaches), list(observed.gradients))
            packed = observed.pack(self.tables, device)
        self.tables.move_to(device)
        take_in(self.tables, packed, team.size if team else 1, self.schedule, self.step)
        self.wiring, self._next_wiring, self.observed = self._next_wiring or self.wiring, None, Observations()
        self.quantizers = self._quantizers(self.tables)

    def _add_names(self, reaches: list[str], gradients: list[str]) -> None:
        self.tables.add_rows(reaches)
        for name in gradients:
            self.tables.add_gain(name)

    def _agree(self, team: Team) -> None:
        """Every rank takes the first one's state, and what only later ones have seen, such as another branch."""
        names = [*self.tables.rows, *self.observed.reaches], list(self.observed.gradients)
        found = team.gather({"step": self.step, "flow": self.flow, "names": names, **self.tables.to_json()})
        self.step, self.flow, self.has_news = found[0]["step"], Flow(), False
        ranges: dict[str, Any] = {}
        gains: dict[str, Any] = {}
        for other in found:
            self.flow.unsteady |= other["flow"].unsteady
            self.flow.merge(other["flow"])
            ranges, gains = other["ranges"] | ranges, other["gains"] | gains
        self.tables = Tables(ranges, gains)
        for other in found:
            self._add_names(*other["names"])
        self._next_wiring = self._placed()

    def _placed(self) -> Wiring:
        self._repeated = repeated(self.flow.sites)
        return self.flow.wiring({name for name, site in self.flow.sites.items() if self.choice(site).mode == "static"})

    def _quantizers(self, tables: Tables) -> dict[str, Quantizer]:
        sites = self.flow.sites
        symmetric = {self.wiring.input_quantizer(x) for x, site in sites.items() if self.choice(site).symmetric_input}
        return tables.quantizers({name: name in symmetric for name in self.wiring.placement.quantizer.values()})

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

    def _not_finite(self, tensor: str, when: str) -> InputError:
        reader = next((name for name in self.flow.sites if self.flow.input_of(name) == tensor), None)
        return InputError(
            f"The range of {f'the input of layer {reader}' if reader else f'the output of {tensor}'} is NaN or "
            f"infinite {when}. Check the batch for NaN, and lower the learning rate if training has diverged."
        )
