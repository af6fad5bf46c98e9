"""A module in the `Format` role, so that the one tuner can quantize it after training."""

from __future__ import annotations

import copy
import logging
import math
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from featherweight.engine.backends.torch.arrays import namespace_on
from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.halved import halve
from featherweight.engine.backends.torch.integers.converted import convert, in_float
from featherweight.engine.backends.torch.integers.program import LayerProgram, Program
from featherweight.engine.backends.torch.integers.rounded import Rounded
from featherweight.engine.backends.torch.modes import evaluating
from featherweight.engine.backends.torch.samples import SIGNATURE, Calls, to_array
from featherweight.engine.backends.torch.saving import save_module
from featherweight.engine.backends.torch.transfers import in_bulk
from featherweight.engine.backends.torch.walking.attachment import Watcher, clone
from featherweight.engine.backends.torch.walking.flow import Flow
from featherweight.engine.backends.torch.walking.operators import Product
from featherweight.engine.backends.torch.walking.recording import RecordingWalk
from featherweight.engine.backends.torch.walking.sites import Site
from featherweight.engine.backends.torch.walking.walk import Link, Variable
from featherweight.engine.core.arrays import Array
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.graph import Graph, Layer, with_ends
from featherweight.engine.core.plan import Plan
from featherweight.engine.core.recipe import LayerChoice, Rewrite
from featherweight.engine.core.roles import Artifact, OptionalRewrite
from featherweight.engine.core.signature import Arrays
from featherweight.engine.core.store import TensorStore
from featherweight.engine.core.target import Target
from featherweight.engine.data.padding import MASK

_CPU = torch.device("cpu")

_logger = logging.getLogger("featherweight")


@dataclass
class _Tracing:
    """What running every call showed: a branch may depend on the data."""

    flow: Flow = field(default_factory=Flow)
    layers: dict[str, Layer] = field(default_factory=dict)


class TorchModel:
    signature = SIGNATURE

    def __init__(
        self, module: torch.nn.Module, calls: Calls, target: Target, scratch: Path, device: torch.device = _CPU
    ) -> None:
        """The module and the calls are on the CPU. A copy of the module makes its passes on `device`."""
        self._module, self._calls, self._target, self._scratch = module, calls, target, scratch
        self._device = device if _runs_on(device, module, calls) else _CPU
        self._watcher = Watcher(in_float(module).to(self._device))
        self._divisors: Arrays = {}
        self._tracing = _Tracing()
        for call in calls:
            walk = _Describing(self._watcher, self._tracing)
            self._run(walk, call)
            self._tracing.flow.merge(walk.seen)
        self._flow = self._tracing.flow

    @cached_property
    def graph(self) -> Graph:
        return self._flow.graph(with_ends({name: self._smoothed(x) for name, x in self._tracing.layers.items()}))

    def optional_rewrites(self) -> Sequence[OptionalRewrite]:
        return ()

    def rewritten(self, rewrites: Sequence[Rewrite], store: TensorStore) -> TorchModel:
        divisors = dict(self._divisors)
        for rewrite in rewrites:
            if rewrite.name != "rescale_channels" or not rewrite.tensors:
                raise InputError(f"The plan names the rewrite {rewrite.name!r}, which PyTorch models do not have.")
            layers = self.graph.layers
            for name, scales in store.get(rewrite.tensors).items():
                for reader in (x for x in layers.values() if x.input == layers[name].input and x.kind == "linear"):
                    if self._owns_weights(reader.name):
                        divisors[reader.name] = scales * divisors.get(reader.name, np.float32(1))
        if not divisors:
            return self
        smoothed = copy.copy(self)
        vars(smoothed).pop("graph", None)
        smoothed._divisors, smoothed._flow = divisors, copy.deepcopy(self._flow)
        for name in divisors:
            smoothed._flow.set_apart(name)
        return smoothed

    def stream(self, tensors: Sequence[str], batches: Iterable[Arrays]) -> Iterator[Arrays]:
        """A tensor on a branch that a batch does not take is empty."""

        def passes() -> Iterator[tuple[tuple[Arrays, Call, _Streaming], dict[str, torch.Tensor]]]:
            for batch in batches:
                call, walk = self._calls.of(batch), _Streaming(self._watcher, self._flow, set(tensors), self._divisors)
                self._run(walk, call)
                yield (batch, call, walk), walk.found

        for (batch, call, walk), found in in_bulk(passes()):
            for name, divisors in walk.divisors:
                found[name] /= divisors
            given = call.by_name(self._module).get(MASK)
            mask = {MASK: to_array(given)} if torch.is_tensor(given) else {}
            yield batch | mask | dict.fromkeys(tensors, np.empty(0, np.float32)) | found

    def write(self, plan: Plan, store: TensorStore, *, standalone: bool = True) -> Artifact:
        module, sites = clone(self._module), self._flow.sites
        choices = {name: plan.recipe.layers.get(name, LayerChoice("float")) for name in sites}
        layers = {name: LayerProgram.of(choices[name], site, self._target) for name, site in sites.items()}

        def rounded(site: Site, weights: torch.Tensor) -> Rounded:
            assert site.storage
            if site.storage != site.layout:
                return Rounded.nearest(site.name, weights, site.storage, layers[site.name])
            arrays = store.get(plan.weights[site.name])
            result = Rounded.from_arrays(site.layout, layers[site.name], arrays)
            result.divisors = self._divisors.get(site.name)
            if "bias" in arrays and self._owns_weights(site.name):
                bias = self._tracing.layers[site.name].bias()
                shift = arrays["bias"] if bias is None else arrays["bias"] - bias
                result.shift = shift if shift.any() else None
            return result

        if plan.weights:
            wiring = self._flow.wiring({name for name, layer in layers.items() if layer.mode == "static"})
            quantizers = {name: quantizer.with_sign(False) for name, quantizer in plan.activations.items()}
            convert(module, sites.values(), Program(layers, wiring, quantizers), rounded)
        elif plan.recipe.changes_layers:
            halve(module, sites.values(), {name: choice.mode for name, choice in choices.items()})
        return save_module(module, self._scratch / f"{uuid.uuid4().hex}.safetensors")

    def _run(self, walk: RecordingWalk, call: Call) -> None:
        self._watcher.make_walk = lambda: walk
        with evaluating(self._watcher.root):
            call.map(lambda x: x.to(self._device, non_blocking=True))(self._watcher.root)

    def _owns_weights(self, layer: str) -> bool:
        """Whether they are a whole parameter that no other layer reads, so that a method may change them."""
        site = self._flow.sites[layer]
        return site.storage == site.layout and sum(x.source == site.source for x in self._flow.sites.values()) == 1

    def _smoothed(self, layer: Layer) -> Layer:
        divisors = self._divisors.get(layer.name)
        return layer if divisors is None else replace(layer, weights=lambda: layer.weights() * divisors)


class _Describing(RecordingWalk):
    def __init__(self, watcher: Watcher, tracing: _Tracing) -> None:
        super().__init__(watcher, tracing.flow)
        self._layers = tracing.layers

    def run_layer(self, site: Site, source: Variable, product: Product) -> torch.Tensor:
        result = product(product.input, product.weight)
        if site.name not in self._layers:
            self.run_weight(site, product.weight)
            self._layers[site.name] = replace(
                self._layers[site.name],
                bias=partial(_bias, product.bias, math.prod(site.layout.matrix_shape[:2])),
                window=product.window if site.kind == "conv" else None,
                positions=result.numel() // math.prod(site.layout.matrix_shape[:2]) or 1,
                observable=site.kind in ("conv", "linear"),
            )
        return result

    def run_weight(self, site: Site, weight: torch.Tensor) -> torch.Tensor:
        read = lambda: to_array(site.layout.to_matrix(weight))  # noqa: E731
        self._layers.setdefault(
            site.name, replace(site.describe(), weights=read, to_device=partial(_sent, weight.device))
        )
        return weight


def _runs_on(device: torch.device, module: torch.nn.Module, calls: Calls) -> bool:
    """Some arguments must stay on the CPU, such as the lengths of packed sequences, and calls do not say which."""
    try:
        for call in islice(calls, int(device != _CPU)):
            with evaluating(moved := in_float(module).to(device)):
                call.map(lambda tensor: tensor.to(device))(moved)
    except RuntimeError as error:
        _logger.warning("Calibration runs on the CPU, since the model fails on %s: %s", device, error)
        return False
    return True


def _sent(device: torch.device, values: np.ndarray) -> Array:
    return namespace_on(device).asarray(values)


def _bias(bias: torch.Tensor | None, channels: int) -> np.ndarray | None:
    return None if bias is None else to_array(bias.expand(channels).contiguous())


class _Streaming(RecordingWalk):
    def __init__(self, watcher: Watcher, flow: Flow, wanted: set[str], divisors: Arrays) -> None:
        super().__init__(watcher, flow)
        self._wanted, self._divisors = wanted, divisors
        self.found: dict[str, torch.Tensor] = {}
        self.divisors: list[tuple[str, np.ndarray]] = []
        """What to divide some of them by."""

    def run_layer(self, site: Site, source: Variable, product: Product) -> torch.Tensor:
        name = self.known.input_of(site.name) if site.name in self.known.inputs else ""
        if name in self._wanted:
            is_lone = site.kind == "conv" and product.input.dim() < product.weight.dim()
            self._keep(name, product.input[None] if is_lone else product.input)
            if site.name in self._divisors:
                self.divisors.append((name, self._divisors[site.name]))
        return self._keep(site.name, product(product.input, product.weight))

    def run_link(self, link: Link) -> torch.Tensor:
        return self._keep(link.name, link.operation())

    def _keep(self, name: str, values: torch.Tensor) -> torch.Tensor:
        if name in self._wanted and name not in self.found:
            self.found[name] = values.detach().to(
                torch.float32 if values.is_floating_point() else values.dtype, copy=True
            )
        return values
