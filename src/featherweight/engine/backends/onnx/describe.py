"""Describes a normalized, traced ONNX model in the core's terms."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.bodies import REACHED
from featherweight.engine.backends.onnx.bundles import find_sites
from featherweight.engine.backends.onnx.edit import (
    ORIGIN,
    array,
    attribute,
    compact,
    constant_shape,
    is_constant,
    name_of,
    only_reader,
    op,
    operand,
    optional_input,
    scalar,
    subgraphs,
)
from featherweight.engine.backends.onnx.leftovers import float_layer
from featherweight.engine.backends.onnx.pictures import find_picture
from featherweight.engine.backends.onnx.ranks import rank_of
from featherweight.engine.backends.onnx.recurrence import gru_restriction
from featherweight.engine.backends.onnx.rewrites.rescaling import absorbing_path
from featherweight.engine.backends.onnx.token_sites import find_token_sites
from featherweight.engine.backends.onnx.tracing import LAYOUT, rearranged, traced
from featherweight.engine.backends.onnx.weights import (
    bias_of,
    has_weights,
    is_stack,
    matrix_shape,
    to_matrix,
    weight_inputs,
)
from featherweight.engine.core.graph import SMALLEST_EMBEDDING, Graph, Layer, LayerKind, Mode, Node, Role, with_ends
from featherweight.engine.core.window import Window

_KINDS: dict[str, LayerKind] = {
    "MatMul": "linear",
    "Conv": "conv",
    "ConvTranspose": "conv_transpose",
    "Gather": "embedding",
    "Identity": "embedding",
}
_MIXES = frozenset({"Add", "Mul", "Concat", "AveragePool", "GlobalAveragePool", "Sigmoid", "LeakyRelu"})


def describe(model: ir.Model, *, standard_ops: bool) -> Graph:
    layers, bias_adds, ordered = {}, set(), list(_in_execution_order(model.graph))
    for node in ordered:
        if has_weights(node):
            bias_adds.add(bias_of(node)[1])
            layer = _layer(node, node.graph is model.graph, standard_ops)
            if op(node) != "Gather" or layer.parameters >= SMALLEST_EMBEDDING:
                layers[layer.name] = layer
            else:
                bias_adds.discard(node)
        elif node not in bias_adds and (listed := float_layer(node)):
            layers[listed.name] = listed
    layers = with_ends(layers)
    nodes = []
    for node in ordered:
        if node.name in layers and has_weights(node):
            outputs = tuple(value.name or "" for value in bias_of(node)[1].outputs)
            nodes.append(Node(name_of(node), Role.LAYER, _variable_inputs(node), outputs))
        elif node not in bias_adds and op(node) not in ("Shape", "Size"):
            role = _role(node)
            inputs = (name_of(operand(node, 0)),) if role is Role.SELECT else _variable_inputs(node)
            nodes.append(Node(name_of(node), role, inputs, tuple(value.name or "" for value in node.outputs)))
    parts = {name_of(value): found for value in model.graph.outputs if (found := _parts(value)) is not None}
    bundles = lambda: [site.describe() for site in find_sites(model.graph)]  # noqa: E731
    merges = lambda: [site.describe() for site in find_token_sites(model.graph)]  # noqa: E731
    pictures = lambda: list(filter(None, [find_picture(model.graph)]))  # noqa: E731
    return Graph(tuple(nodes), layers, tuple(map(name_of, model.graph.outputs)), parts, bundles, merges, pictures)


def _in_execution_order(graph: ir.Graph) -> Iterator[ir.Node]:
    """A node comes after those of its bodies, whose results it reads."""
    for node in graph:
        for body in subgraphs(node):
            yield from _in_execution_order(body)
        yield node


def _layer(node: ir.Node, in_main_graph: bool, standard_ops: bool) -> Layer:
    kind, shape = _KINDS.get(op(node), "recurrent"), matrix_shape(node)
    bias, end = bias_of(node)
    source = operand(node, 1 if op(node) == "Gather" else 0)
    observable = node.meta.get(REACHED, in_main_graph) and not is_stack(node) and not source.is_initializer()
    integer_modes, restriction = _integer_modes(node, observable, standard_ops)
    sizes = traced(source if kind == "recurrent" else node.outputs[0])
    follower = only_reader(end.outputs[0])
    named = (node.outputs[0], end.outputs[0], *(follower.outputs[:1] if follower else ()))
    operator, *source_names = node.meta.get(ORIGIN, [op(node)])
    layer = Layer(
        name_of(node),
        kind,
        operator,
        name_of(source),
        shape,
        weights=partial(to_matrix, node),
        bias=lambda: None if bias is None else array(bias),
        modes=(*integer_modes, "weight_only", "float"),
        restriction=restriction,
        source_names=tuple(source_names),
        in_body=not in_main_graph,
        positions=math.prod(sizes or ()) // (sizes[-1] if sizes and kind == "recurrent" else shape[0] * shape[1]) or 1,
        aliases=frozenset(item.name for item in (*named, operand(node, weight_inputs(node)[0])) if item.name),
    )
    if not observable or kind not in ("conv", "linear"):
        return layer
    path = absorbing_path(node)
    upstream = name_of(path[-1]) if path and has_weights(path[-1]) else None
    window = _window(node) if kind == "conv" else None
    return replace(layer, window=window, observable=True, rescales_freely=bool(path), upstream=upstream)


def _integer_modes(node: ir.Node, observable: bool, standard_ops: bool) -> tuple[tuple[Mode, ...], str | None]:
    match op(node):
        case "MatMul" if is_stack(node) and (rank_of(operand(node, 0)) or len(traced(node.inputs[0]) or ())) < 2:
            return (), "it multiplies a stack of matrices by what may be a single vector"
        case "MatMul":
            return ("static", "dynamic") if observable else ("dynamic",), None
        case "Conv" if observable:
            return ("static",), None
        case "Conv" if node.meta.get(REACHED) is False:
            return (), "no calibration row takes its branch, so its ranges are unknown"
        case "Conv":
            return (), "it is inside a branch or a loop, where its ranges were not observed"
        case "Identity":
            return (), f"ONNX Runtime has no integer kernel for this {node.meta[ORIGIN][0]}"
        case "Gather":
            return (), "a lookup does no arithmetic"
        case "GRU":
            restriction = gru_restriction(node, matrix_shape(node)[1] // 3)
            return () if restriction else ("dynamic",), restriction
        case "LSTM" if standard_ops:
            return (), "its integer kernel is not a standard operator"
        case "LSTM" if not attribute(node, "layout", 0):
            return ("dynamic",), None
    return (), f"ONNX Runtime has no integer kernel for this {op(node)}"


def _window(node: ir.Node) -> Window:
    kernel = (constant_shape(node.inputs[1]) or ())[2:]
    ones, pads = [1] * len(kernel), attribute(node, "pads", [0] * 2 * len(kernel))
    window = Window(
        kernel,
        tuple(attribute(node, "strides", ones)),
        tuple(attribute(node, "dilations", ones)),
        tuple(zip(pads[: len(kernel)], pads[len(kernel) :], strict=True)),
    )
    automatic = attribute(node, "auto_pad", "NOTSET")
    if automatic.startswith("SAME"):
        return replace(window, padding="same_upper" if automatic == "SAME_UPPER" else "same_lower")
    return window


def is_float_only_pool(node: ir.Node) -> bool:
    """The integer kernel has no dilations, and averages a window that overhangs the image over its whole area."""
    overhangs = attribute(node, "ceil_mode", 0) and attribute(node, "count_include_pad", 0)
    return op(node) == "AveragePool" and bool(overhangs or "dilations" in node.attributes)


def _role(node: ir.Node) -> Role:
    if op(node) == "Relu":
        return Role.CLAMP
    if op(node) == "Clip":
        bounds = [scalar(value) for value in (optional_input(node, 1), optional_input(node, 2))]
        return Role.CLAMP if bounds[0] == 0 and (optional_input(node, 2) is None or bounds[1]) else Role.OTHER
    if len(node.outputs) > 1 or any(value is None for value in node.inputs[:1]) or is_float_only_pool(node):
        return Role.OTHER
    if op(node) in LAYOUT - {"Identity"} or op(node) == "MaxPool":
        return Role.SELECT
    return Role.MIX if op(node) in _MIXES and not any(map(is_constant, node.inputs)) else Role.OTHER


def _variable_inputs(node: ir.Node) -> tuple[str, ...]:
    """Including the results of its bodies."""
    inner = [value for body in subgraphs(node) for value in body.outputs]
    return tuple(name_of(value) for value in (*node.inputs, *inner) if value is not None and not is_constant(value))


def _parts(output: ir.Value) -> np.ndarray | None:
    """Numbers the inputs of the Concat that makes an output, so that a small one is not judged with a large one."""
    tail: list[ir.Node] = []
    while (node := output.producer()) is not None and (op(node) in LAYOUT or op(node) == "Cast"):
        tail.insert(0, node)
        output = operand(node, 0)
    if node is None or op(node) != "Concat":
        return None
    shapes = [traced(value) or () for value in node.inputs]
    if not all(shapes) or not all(math.prod(shape) for shape in shapes):
        return None
    pieces = [np.full(shape, index, np.int16) for index, shape in enumerate(shapes)]
    return compact(rearranged(np.concatenate(pieces, attribute(node, "axis")), tail))
