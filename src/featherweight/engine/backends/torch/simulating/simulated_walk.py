"""One pass of a module in training: it rounds weights and activations, and notes each tensor's extremes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import torch
import torch.nn.functional as F

from featherweight.engine.backends.torch.integers.program import LayerProgram
from featherweight.engine.backends.torch.simulating.fake import FakeWeights, Learner, fake_activation, fake_relu
from featherweight.engine.backends.torch.walking.checkpointing import resumable_checkpoints
from featherweight.engine.backends.torch.walking.layout import Layout
from featherweight.engine.backends.torch.walking.operators import Function, Product
from featherweight.engine.backends.torch.walking.recording import RecordingWalk
from featherweight.engine.backends.torch.walking.sites import Site
from featherweight.engine.backends.torch.walking.walk import Link, Variable

if TYPE_CHECKING:
    from featherweight.engine.backends.torch.simulating.simulation import Simulation


def weight_gain_key(site: Site, layer: LayerProgram) -> str:
    """Layers that round one parameter alike share its step sizes."""
    scheme = layer.scheme
    return f"{site.source}:{site.layout.order}:{scheme.bits}:{scheme.group_size or scheme.granularity}"


class SimulatedWalk(RecordingWalk):
    def __init__(self, simulation: Simulation, entry: torch.nn.Module, *, trains: bool) -> None:
        super().__init__(simulation, simulation.flow)
        self._simulation, self._trains, self._whole_model = simulation, trains, entry is simulation.root
        self._wiring, self._quantizers = simulation.wiring, simulation.quantizers
        schedule, step = simulation.schedule, simulation.step
        self._quantizes, self._moves_batchnorm = schedule.quantizes(step), schedule.moves_batchnorm(step)
        self._learns = schedule.method == "learned" and trains and schedule.moves_ranges(step)
        self._watches = trains
        self._moving = set(self._wiring.placement.quantizer.values()) if schedule.moves_ranges(step) else set()
        self._reaches: dict[str, torch.Tensor] = {}
        self._weights: dict[tuple[str, Layout, LayerProgram], FakeWeights] = {}

    @contextmanager
    def context(self) -> Iterator[None]:
        with resumable_checkpoints() if torch.is_grad_enabled() else nullcontext(), self:
            yield

    def fork(self) -> Self:
        twin = super().fork()
        twin._watches, twin._weights = False, {}
        return twin

    def finish(self, result: Any) -> None:
        super().finish(result)
        if self._watches:
            self._simulation.observe(self.seen, self._reaches, result, whole_model=self._whole_model)

    def __torch_function__(
        self, function: Function, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if function is F.batch_norm and not self._moves_batchnorm and args[1] is not None:
            kwargs = (kwargs or {}) | {"training": False}
        return super().__torch_function__(function, types, args, kwargs)

    def run_layer(self, site: Site, source: Variable, product: Product) -> torch.Tensor:
        layer, values = self._simulation.layer_program(site), product.input
        if site.name not in self._wiring.inputs and not self._trains and self._whole_model:
            self._quantizers = {}  # as in a converted module, no range holds after a branch that never trained
        if site.kind == "embedding" and layer.scheme.granularity != "tensor":
            return self._rows(site, layer, product(values, product.weight))
        if layer.mode == "static":
            values = self._input(site.name, source, values)
        result = product(values, self.run_weight(site, product.weight))
        if site.kind != "conv":
            return result
        self._watch(site.name, result, 1.0)
        return self._rounded(self._wiring.output_quantizer(site.name), result, 1.0, shared=True)

    def run_weight(self, site: Site, weight: torch.Tensor) -> torch.Tensor:
        layer = self._simulation.layer_program(site)
        if layer.mode == "float" or not self._quantizes:
            return weight
        rounding = partial(FakeWeights, weight, site.layout, layer.scheme, layer.limit_pairs)
        if site.storage != site.layout:
            return rounding().attach(weight)
        tables, gain_key, key = self._simulation.tables, weight_gain_key(site, layer), (site.source, site.layout, layer)
        # With 8 bits there is nothing to gain by clipping, and the limit on pairs sets the step.
        if self._learns and layer.scheme.bits < 8 and gain_key not in tables.shapes:
            tables.add_gain(gain_key, rounding().least_error_gain())
            self._simulation.has_news = True
        if key not in self._weights or not isinstance(weight, torch.nn.Parameter):
            gain = tables.gain(gain_key)
            self._weights[key] = rounding(None if gain is None else torch.as_tensor(gain).to(weight.device))
        return self._weights[key].attach(weight, self._learner(gain_key))

    def run_link(self, link: Link) -> torch.Tensor:
        operation, wiring, name = link.operation, self._wiring, link.name
        is_known = wiring.inputs.get(name) == link.inputs
        inputs = {
            id(link.variables[index]): self._rounded(quantizer, link.variables[index], link.gain, shared=False)
            for index, quantizer in (wiring.float_inputs(name) if is_known else ())
        }
        has_own_range = is_known and wiring.output_quantizer(name) == name
        quantizer = self._quantizers.get(name) if has_own_range and self._quantizes else None
        if quantizer and operation.name == "relu":  # whose range starts at zero
            values, scale = link.variables[0], quantizer.scale * link.gain
            self._watch(name, values, link.gain, from_zero=True)
            return fake_relu(values, scale, in_place=operation.target is not None, learner=self._learner(name))
        result = operation.apart(inputs) if quantizer or inputs else operation()
        self._watch(name, result, link.gain)
        result = self._rounded(name, result, link.gain, shared=True) if quantizer else result
        return result if operation.target is None or result is operation.target else operation.target.copy_(result)

    def _input(self, layer: str, source: Variable, values: torch.Tensor) -> torch.Tensor:
        expected = self._wiring.inputs.get(layer, (source.name,))[0]
        if expected != source.name:
            self._watch(f"{layer}:own", values, source.gain)
        elif source.name in self._wiring.placement.integer_outputs:
            return values
        else:
            self._watch(str(source.name), values, source.gain)
        owner = self._wiring.input_quantizer(layer)
        # In training, a tensor from a new branch gets its own range before it is clipped to any.
        is_new = self._trains and expected not in (source.name, f"{layer}:own")
        return values if is_new else self._rounded(owner, values, source.gain, shared=False)

    def _rounded(self, name: str | None, values: torch.Tensor, gain: float, *, shared: bool) -> torch.Tensor:
        if name is None or not self._quantizes or (quantizer := self._quantizers.get(name)) is None:
            return values
        learner = self._learner(name)
        return fake_activation(values, quantizer.scale * gain, quantizer.zero_point, shared=shared, learner=learner)

    def _rows(self, site: Site, layer: LayerProgram, found: torch.Tensor) -> torch.Tensor:
        """Rounding the rows that were looked up gives the same as rounding the table, for far less."""
        if layer.mode == "float" or not self._quantizes or not found.numel():
            return found
        rows = found.reshape(-1, found.shape[-1])
        fake = FakeWeights(rows, replace(site.layout, shape=tuple(rows.shape)), layer.scheme, limit_pairs=False)
        return fake.attach(rows).reshape(found.shape).clone()

    def _watch(self, name: str, values: torch.Tensor, gain: float, *, from_zero: bool = False) -> None:
        """Any tensor is watched once, since a later placement may want its range."""
        is_wanted = name in self._moving or name not in self._simulation.tables.rows
        if self._watches and is_wanted and name not in self._reaches and values.numel():
            values = values.detach()
            high = values.amax()
            reach = [torch.zeros_like(high), high.clamp(min=0)] if from_zero else [-values.amin(), high]
            self._reaches[name] = torch.stack(reach).float() / gain

    def _learner(self, name: str) -> Learner | None:
        return partial(_accumulate, self._simulation, name) if self._learns else None


def _accumulate(simulation: Simulation, name: str, gradient: torch.Tensor) -> None:
    simulation.observed.add_gradient(name, gradient)
