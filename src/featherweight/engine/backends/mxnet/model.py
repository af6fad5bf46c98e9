"""An MXNet network in the `Format` role."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from featherweight.engine.backends.mxnet.describe import describe, find_units
from featherweight.engine.backends.mxnet.draft import DIVISORS
from featherweight.engine.backends.mxnet.network import VARIABLE, Network, Op, Shapes, unused_name
from featherweight.engine.backends.mxnet.runtime import MXNetSession, output_names
from featherweight.engine.backends.mxnet.writer import Writer
from featherweight.engine.core.errors import InputError, RuntimeFailure
from featherweight.engine.core.graph import Graph, Mode
from featherweight.engine.core.plan import Plan
from featherweight.engine.core.recipe import Rewrite
from featherweight.engine.core.roles import Artifact, OptionalRewrite
from featherweight.engine.core.scheme import Scheme
from featherweight.engine.core.signature import Arrays, Signature, TensorSpec
from featherweight.engine.core.store import TensorStore
from featherweight.engine.core.target import Target, host_target

ALL_MODES: tuple[Mode, ...] = ("static", "weight_only", "float")
# MXNet turns stored integers into floats on every call, so a weight-only layer is slower than a float one.
FAST_MODES: tuple[Mode, ...] = ("static", "float")


class OneDnnTarget(Target):
    """The kernels stretch each channel's weights to 127, so `limit_pairs` is met by 7-bit activations instead."""

    def limits_pairs(self, scheme: Scheme, reaches_kernel: bool) -> bool:
        return False


def kernel_target(portable: bool = False) -> OneDnnTarget:
    cap = os.environ.get("DNNL_MAX_CPU_ISA", "ALL").upper()
    has_vnni = not host_target().limit_pairs and any(word in cap for word in ("ALL", "VNNI", "BF16", "AMX"))
    return OneDnnTarget("x86-vnni" if has_vnni else "x86-avx2", False, portable or not has_vnni)


@dataclass(frozen=True)
class MXNetFormat:
    network: Network
    shapes: Shapes
    """Of an example batch."""
    scratch: Path
    headroom: bool = False
    modes: tuple[Mode, ...] = ALL_MODES

    @classmethod
    def load(
        cls,
        network: Network,
        shapes: Shapes,
        scratch: Path,
        headroom: bool = False,
        modes: tuple[Mode, ...] = ALL_MODES,
    ) -> MXNetFormat:
        _require_float(network)
        try:
            return cls(_with_rows(network, shapes), shapes, scratch, headroom, modes)
        except RuntimeFailure as error:
            raise InputError(f"The data, the symbol and the parameters do not fit together. {error}") from error

    @cached_property
    def signature(self) -> Signature:
        return signature_of(self.network, self.shapes)

    @cached_property
    def graph(self) -> Graph:
        return describe(self.network, find_units(self.network), self.shapes, self.modes)

    def optional_rewrites(self) -> Sequence[OptionalRewrite]:
        return ()

    def rewritten(self, rewrites: Sequence[Rewrite], store: TensorStore) -> MXNetFormat:
        network = self.network
        for rewrite in rewrites:
            if rewrite.name != "rescale_channels" or not rewrite.tensors:
                raise InputError(f"The plan names the rewrite {rewrite.name!r}, which MXNet models do not have.")
            for layer, divisors in sorted(store.get(rewrite.tensors).items()):
                network = _smoothed(network, layer, divisors)
        return self if network is self.network else replace(self, network=network)

    def stream(self, tensors: Sequence[str], batches: Iterable[Arrays]) -> Iterator[Arrays]:
        inner = [tensor for tensor in dict.fromkeys(tensors) if tensor not in self.network.inputs]
        session = MXNetSession(self.network.cut_at(inner)) if inner else None
        for batch in batches:
            yield batch | dict(zip(inner, session.run(batch).values(), strict=True)) if session else batch

    def write(self, plan: Plan, store: TensorStore, *, standalone: bool = True) -> Artifact:
        return self.quantized(plan, lambda layer: store.get(plan.weights[layer])).write(self.scratch)

    def quantized(self, plan: Plan, arrays: Callable[[str], Arrays]) -> Network:
        return Writer(self.network, find_units(self.network), self.graph, plan, arrays, self.headroom).write()


def unshaped_graph(network: Network) -> Graph:
    """All that can be told without data, which is all but the work of each layer."""
    _require_float(network)
    return describe(network, find_units(network), {}, FAST_MODES)


def signature_of(network: Network, shapes: Shapes | None = None) -> Signature:
    """A symbol declares no shapes. Given a batch's, the rank is known, and whether other batch sizes can work."""
    outputs = tuple(TensorSpec(name, np.dtype(np.float32), None) for name in output_names(network.symbol()))
    if shapes is None:
        return Signature(tuple(TensorSpec(name, network.ops[name].dtype, None) for name in network.inputs), outputs)
    rows = shapes[network.inputs[0]][0]
    try:
        for other in (1, rows + 1):
            network.shapes(network.outputs, {name: (other, *shape[1:]) for name, shape in shapes.items()})
        batch: int | str = "batch"
    except RuntimeFailure:
        batch = rows
    inputs = (
        TensorSpec(name, network.ops[name].dtype, (batch, *(f"axis{x}" for x in range(1, len(shapes[name])))))
        for name in network.inputs
    )
    return Signature(tuple(inputs), outputs)


def _require_float(network: Network) -> None:
    if network.is_fused:
        raise InputError("The model is already quantized or fused. Pass the float model as it was before that.")


def _with_rows(network: Network, shapes: Shapes) -> Network:
    """A dense layer flattens its input by itself, and the core needs to see the vectors that it reads."""
    dense = [op for op in network.ops.values() if op.op == "FullyConnected" and op.flag("flatten", True)]
    found = network.shapes([*(op.inputs[0] for op in dense), *network.outputs], shapes)
    ops = []
    for op in network.ops.values():
        if op in dense and len(found[op.inputs[0]]) != 2:
            ops.append(Op(unused_name(f"{op.name}_rows", network.ops), "Flatten", op.inputs[:1]))
            op = replace(op, inputs=(ops[-1].name, *op.inputs[1:]))
        ops.append(op)
    return Network.of(ops, network.outputs, network.params, network.inputs)


def _smoothed(network: Network, layer: str, divisors: np.ndarray) -> Network:
    """Divides the layer's input, for each dense layer that reads it with weights of its own."""
    source = network.ops[layer].inputs[0]
    readers = [
        op
        for op in network.readers[source]
        if op.op == "FullyConnected" and op.inputs[1] in network.params and network.sole_reader(op.inputs[1])
    ]
    if not readers:
        return network
    variable = Op(unused_name(f"{layer}_divisors", network.ops), VARIABLE)
    divided = Op(unused_name(f"{layer}_smoothed", network.ops), "broadcast_div", (source, variable.name))
    params, weights = network.params | {variable.name: divisors}, {op.inputs[1] for op in readers}
    ops = []
    for op in network.ops.values():
        if op is readers[0]:
            ops += [variable, divided]
        if op in readers:
            op = replace(op, inputs=(divided.name, *op.inputs[1:]))
        elif op.name in weights:
            op, params[op.name] = replace(op, attrs={**op.attrs, DIVISORS: variable.name}), params[op.name] * divisors
        ops.append(op)
    return Network.of(ops, network.outputs, params, network.inputs)
