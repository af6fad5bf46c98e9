"""Finds a network's layers, each with the operators that its kernel can take in, and makes the core's graph of them."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from featherweight.engine.backends.mxnet.library import calling
from featherweight.engine.backends.mxnet.network import VARIABLE, Network, Op, Shapes, read_ops
from featherweight.engine.core.graph import Graph, Layer, Mode, Node, Role, with_ends
from featherweight.engine.core.window import Window

KERNELS = {"Convolution": "_sg_mkldnn_conv", "FullyConnected": "_sg_mkldnn_fully_connected"}
_OTHER_TYPES = {"Convolution": ("Conv", "Conv2D"), "FullyConnected": ("Dense", "Linear", "fully_connected")}


@dataclass(frozen=True)
class Unit:
    """A layer, and what follows it with no other reader between: a norm, then a sum or a leaky ReLU, then a clamp."""

    layer: Op
    norm: Op | None = None
    leaky: Op | None = None
    sum: Op | None = None
    clamp: Op | None = None

    @property
    def ops(self) -> list[Op]:
        return [op for op in (self.layer, self.norm, self.leaky, self.sum, self.clamp) if op]

    @property
    def output(self) -> str:
        """The layer's, as the core sees it."""
        return (self.leaky or self.norm or self.layer).name

    @property
    def result(self) -> str:
        return self.ops[-1].name

    @property
    def addend(self) -> str | None:
        return next(tensor for tensor in self.sum.inputs if tensor != self.output) if self.sum else None

    @property
    def bias(self) -> str | None:
        return None if self.layer.flag("no_bias") else self.layer.inputs[2]

    @property
    def has_kernel(self) -> bool:
        return self.layer.op == "FullyConnected" or len(self.layer.integers("kernel")) in (2, 3)

    @property
    def restriction(self) -> str | None:
        if not self.has_kernel:
            return "MXNet has no integer kernel for a convolution in one dimension"
        # It rounds a group's weights with one channel's scale, and reads them with each channel's own.
        if self.layer.integers("num_group", (1,)) not in ((1,), self.layer.integers("num_filter")):
            return "MXNet's integer kernel is wrong for groups of several output channels"
        return None


def find_units(network: Network) -> dict[str, Unit]:
    units = {op.name: _with_norm(network, op) for op in network.ops.values() if _is_layer(network, op)}
    taken: set[str] = set()
    # Of two layers that meet in a sum, the heavier does the adding.
    for unit in sorted(units.values(), key=lambda unit: -network.params[unit.layer.inputs[1]].size):
        reader = network.sole_reader(unit.output)
        if reader and unit.layer.op == "Convolution" and unit.has_kernel:
            if reader.op == "LeakyReLU" and reader.attrs.get("act_type", "leaky") == "leaky":
                unit = replace(unit, leaky=reader)
            elif reader.op == "elemwise_add" and reader.name not in taken:
                unit = replace(unit, sum=reader)
                taken.add(reader.name)
        reader = network.sole_reader(unit.result)
        units[unit.layer.name] = replace(unit, clamp=reader) if reader and role_of(reader) is Role.CLAMP else unit
    return units


def in_order(network: Network, units: dict[str, Unit]) -> Iterator[Unit | Op]:
    """The units and the other operators. A unit comes at its last operator's turn, when its addend is there."""
    ends = {unit.result: unit for unit in units.values()}
    inside = {op.name for unit in units.values() for op in unit.ops}
    for name, op in network.ops.items():
        if name in ends or (op.op != VARIABLE and name not in inside):
            yield ends.get(name, op)


def role_of(op: Op) -> Role:
    """Of an operator without weights."""
    if op.op == "relu" or (op.op == "Activation" and op.attrs["act_type"] == "relu"):
        return Role.CLAMP
    if op.op == "clip" and float(op.attrs["a_min"]) == 0 < float(op.attrs["a_max"]):
        return Role.CLAMP
    if is_identity(op) or op.op in ("Flatten", "Reshape"):
        return Role.SELECT
    if op.op == "Pooling" and _is_channels_first(op):
        return {"max": Role.SELECT, "avg": Role.MIX}.get(op.attrs.get("pool_type", "max"), Role.OTHER)
    return Role.MIX if op.op in ("elemwise_add", "Concat") else Role.OTHER


def is_identity(op: Op) -> bool:
    return op.op in ("_copy", "BlockGrad") or (op.op == "Dropout" and op.attrs.get("mode") != "always")


def describe(network: Network, units: dict[str, Unit], inputs: Shapes, modes: tuple[Mode, ...]) -> Graph:
    shapes, aliases = network.shapes(units, inputs), fused_names(network)
    absorbed = {op.name for unit in units.values() for op in (unit.norm, unit.leaky) if op}
    nodes, layers = [], {}
    for name, op in network.ops.items():
        if name in units:
            nodes.append(Node(name, Role.LAYER, op.inputs[:1], (units[name].output,)))
            layers[name] = _layer(network, units[name], math.prod(shapes[name]), modes, aliases.get(name))
        elif op.op != VARIABLE and name not in absorbed:
            tensors = tuple(tensor for tensor in op.inputs if tensor not in network.params)
            nodes.append(Node(name, role_of(op) if tensors == op.inputs else Role.OTHER, tensors, (name,)))
    return Graph(tuple(nodes), with_ends(layers), network.outputs)


def norm_factors(network: Network, unit: Unit) -> np.ndarray:
    """What the norm multiplies each output channel by."""
    if unit.norm is None:
        return np.ones(unit.layer.integers("num_filter") or unit.layer.integers("num_hidden"), np.float32)
    gamma, _, _, variance = (network.params[name] for name in unit.norm.inputs[1:])
    gamma = np.ones_like(gamma) if unit.norm.flag("fix_gamma", True) else gamma
    return gamma / np.sqrt(variance + np.float32(unit.norm.attrs.get("eps", 1e-3)))


def from_matrix(matrix: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The core's layout as MXNet's."""
    return np.moveaxis(matrix.reshape(shape[0], *shape[2:], shape[1]), -1, 1)


def folded_bias(network: Network, unit: Unit) -> np.ndarray | None:
    bias = network.params[unit.bias] if unit.bias else None
    if unit.norm is None:
        return bias
    beta, mean = (network.params[name] for name in unit.norm.inputs[2:4])
    return beta + norm_factors(network, unit) * ((0 if bias is None else bias) - mean)


def _layer(network: Network, unit: Unit, outputs: int, modes: tuple[Mode, ...], fused_name: str | None) -> Layer:
    op, weight = unit.layer, network.params[unit.layer.inputs[1]]
    groups, window = op.integers("num_group", (1,))[0], None
    shape = groups, len(weight) // groups, weight[0].size
    if kernel := op.integers("kernel"):
        ones, pads = (1,) * len(kernel), op.integers("pad", (0,) * len(kernel))
        window = Window(kernel, op.integers("stride", ones), op.integers("dilate", ones), tuple((x, x) for x in pads))

    def weights() -> np.ndarray:
        return np.moveaxis(weight, 1, -1).reshape(shape) * norm_factors(network, unit).reshape(groups, -1, 1)

    return Layer(
        op.name,
        "conv" if window else "linear",
        op.op,
        op.inputs[0],
        shape,
        weights,
        partial(folded_bias, network, unit),
        tuple(mode for mode in modes if mode != "static" or not unit.restriction),
        unit.restriction,
        window,
        positions=max(outputs // len(weight), 1),
        observable=True,
        source_names=(op.inputs[1], *filter(None, [fused_name])),
        source_types=(op.op.lower(), KERNELS[op.op], *_OTHER_TYPES[op.op]),
    )


def _is_layer(network: Network, op: Op) -> bool:
    return op.op in KERNELS and _is_channels_first(op) and _has_float_parameters(network, op)


def _is_channels_first(op: Op) -> bool:
    return op.attrs.get("layout", "None") in ("None", "NCW", "NCHW", "NCDHW")


def _has_float_parameters(network: Network, op: Op) -> bool:
    return all(name in network.params and network.params[name].dtype == np.float32 for name in op.inputs[1:])


def _with_norm(network: Network, layer: Op) -> Unit:
    reader = network.sole_reader(layer.name)
    if layer.op != "Convolution" or reader is None or reader.op != "BatchNorm" or reader.flag("output_mean_var"):
        return Unit(layer)
    return Unit(
        layer, reader if reader.integers("axis", (1,)) == (1,) and _has_float_parameters(network, reader) else None
    )


def fused_names(network: Network) -> dict[str, str]:
    """What MXNet's own quantizer calls each layer, and so what its users' settings do."""
    with calling("MXNet cannot fuse the model"):
        ops = read_ops(json.loads(network.symbol().get_backend_symbol("MKLDNN_QUANTIZE").tojson()))[0]
    return {op.parts[0].name: op.name for op in ops.values() if op.op in KERNELS.values()}
