"""Finds attention by its data flow."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import (
    array,
    attribute,
    is_constant,
    only_reader,
    op,
    operand,
    readers,
    scalar,
    split_constant,
)
from featherweight.engine.backends.onnx.tracing import LAYOUT, rearranged, traced

# Adding this much rounds a score away, so it is the same as replacing the score, even in a row that is masked whole.
_MASKED = -1e9


@dataclass(frozen=True)
class Attention:
    query: ir.Value
    key: ir.Value
    value: ir.Value
    output: ir.Value
    """These four are [batch, token, channel]."""
    flat: bool
    """Whether the output has its batch and token axes joined instead, as for a Gemm."""
    heads: int
    head_size: int
    value_size: int
    scale: float
    mask: ir.Value | None
    """Added to the scores."""
    fill: tuple[float, float] | None
    """If set, the mask is boolean instead, and these are what to add where it is true and where it is false."""
    clears_nan: bool
    """Whether a row that is masked whole with infinities must give zeros."""


@dataclass(frozen=True)
class Core:
    """From the product that gives the scores to the one that mixes the values. The rest is as in `Attention`."""

    product: ir.Node
    mixing: ir.Node
    shape: tuple[int, ...]
    """Of the scores."""
    scale: float
    mask: ir.Value | None
    fill: tuple[float, float] | None
    clears_nan: bool


def find_attention(graph: ir.Graph) -> list[Attention]:
    return [found for node in graph if op(node) == "Softmax" and (found := attention_at(node))]


def attention_at(softmax: ir.Node) -> Attention | None:
    if (core := core_of(softmax)) is None or len(core.shape) != 4:
        return None
    query = _heads(operand(core.product, 0), core.shape, (0, 2, 1, 3))
    key = _heads(operand(core.product, 1), core.shape, (0, 2, 3, 1))
    value = _heads(operand(core.mixing, 1), core.shape, (0, 2, 1, 3))
    output = _joined(core.mixing.outputs[0])
    if query is None or key is None or value is None or output is None or value[1] != 1:
        return None
    flat, sizes = len(traced(output) or ()) == 2, (core.shape[1], query[2], value[2])
    scale = core.scale * (query[1] * key[1])
    return Attention(query[0], key[0], value[0], output, flat, *sizes, scale, core.mask, core.fill, core.clears_nan)


def core_of(softmax: ir.Node) -> Core | None:
    scores, shares = _past_flattening(softmax)
    shape, last = traced(shares), len(traced(softmax.outputs[0]) or ()) - 1
    if shape is None or len(shape) not in (3, 4) or attribute(softmax, "axis", -1) not in (-1, last) or 0 in shape:
        return None
    scores, mask, fill = _unmasked(scores)
    scores, scale, steps = upstream(scores, set())
    product = scores.producer()
    shares, guarded = _past_nan_guard(shares)
    # The old exporter keeps the casts of a softmax that is told its type.
    while op(mixing := only_reader(shares)) == "Cast" and mixing and attribute(mixing, "to") == ir.DataType.FLOAT:
        shares = mixing.outputs[0]
    if product is None or mixing is None or op(product) != "MatMul" or op(mixing) != "MatMul":
        return None
    if traced(scores) != shape or mixing.inputs[0] is not shares or not all(only_reader(x.outputs[0]) for x in steps):
        return None
    clears_nan = guarded and not (all(np.isfinite(fill)) if fill else mask is None or _is_finite(mask))
    if fill is None and mask is not None and _uniform(mask) == 0:
        mask = None
    return Core(product, mixing, shape, scale, mask, fill, clears_nan)


def _past_flattening(softmax: ir.Node) -> tuple[ir.Value, ir.Value]:
    """A softmax's input and output. The upgrade of an old opset puts it between a Flatten and a Reshape."""
    before, after = operand(softmax, 0).producer(), only_reader(softmax.outputs[0])
    if before is not None and after is not None and (op(before), op(after)) == ("Flatten", "Reshape"):
        source, result = operand(before, 0), after.outputs[0]
        if attribute(before, "axis", 1) in (-1, 3) and traced(source) == traced(result):
            return source, result
    return operand(softmax, 0), softmax.outputs[0]


def _unmasked(scores: ir.Value) -> tuple[ir.Value, ir.Value | None, tuple[float, float] | None]:
    node = scores.producer()
    if node is not None and op(node) == "Add":
        for index in (0, 1):
            if op(upstream(operand(node, index), set())[0].producer()) == "MatMul":
                return operand(node, index), node.inputs[1 - index], None
    if node is not None and op(node) == "Where":
        for index in (1, 2):
            if (low := scalar(node.inputs[index])) is not None and low <= _MASKED:
                return operand(node, 3 - index), node.inputs[0], (low, 0.0) if index == 1 else (0.0, low)
    return scores, None, None


def _past_nan_guard(shares: ir.Value) -> tuple[ir.Value, bool]:
    nodes = {op(node): node for node in readers(shares)}
    if len(readers(shares)) == 2 and nodes.keys() == {"IsNaN", "Where"} and not shares.is_graph_output():
        condition, when_nan, otherwise = nodes["Where"].inputs
        if condition is nodes["IsNaN"].outputs[0] and scalar(when_nan) == 0 and otherwise is shares:
            return nodes["Where"].outputs[0], True
    return shares, False


def upstream(tensor: ir.Value, through: set[str] | frozenset[str]) -> tuple[ir.Value, float, list[ir.Node]]:
    """Walks up past scalar factors and the named operators: the source, the total factor and the nodes in order."""
    factor, nodes = 1.0, []
    while (node := tensor.producer()) is not None:
        operands = split_constant(node) if op(node) in ("Mul", "Div") else None
        if op(node) in through:
            tensor = operand(node, 0)
        elif operands and (number := scalar(operands[1])) and (op(node) == "Mul" or operands[0] is node.inputs[0]):
            tensor, factor = operands[0], factor * (number if op(node) == "Mul" else 1 / number)
        else:
            break
        nodes.append(node)
    return tensor, factor, nodes[::-1]


def _heads(tensor: ir.Value, scores: tuple[int, ...], order: tuple[int, ...]) -> tuple[ir.Value, float, int] | None:
    """The [batch, token, channel] tensor that this splits into heads, the factor between them, and a head's size."""
    source, factor, nodes = upstream(tensor, LAYOUT)
    shape, (batch, heads) = traced(source), scores[:2]
    if (
        shape is None
        or len(shape) != 3
        or shape[0] != batch
        or shape[2] % heads
        or source.dtype not in (None, ir.DataType.FLOAT)
    ):
        return None
    places = np.arange(np.prod(shape)).reshape(shape)
    expected = places.reshape(batch, shape[1], heads, -1).transpose(order)
    return (source, factor, shape[2] // heads) if np.array_equal(rearranged(places, nodes), expected) else None


def _joined(mixed: ir.Value) -> ir.Value | None:
    """The tensor that puts the heads back together: [batch, token, channel], or else with the first two joined."""
    shape = traced(mixed) or ()
    places = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    expected = places.transpose(0, 2, 1, 3).reshape(shape[0], shape[2], -1)
    flat = None
    while (node := only_reader(mixed)) is not None and op(node) in LAYOUT:
        mixed, places = node.outputs[0], rearranged(places, [node])
        if np.array_equal(places, expected):
            return mixed
        if np.array_equal(places, expected.reshape(-1, expected.shape[-1])):
            flat = mixed
    return flat


def _uniform(tensor: ir.Value) -> float | None:
    """The one value that every element has, whatever the inputs."""
    if is_constant(tensor):
        values = np.unique(array(tensor))
        return values.item() if len(values) == 1 else None
    node = tensor.producer()
    if node is not None and (op(node) in LAYOUT or op(node) == "Expand"):
        return _uniform(operand(node, 0))
    if node is not None and op(node) == "Where" and (condition := _uniform(operand(node, 0))) is not None:
        return _uniform(operand(node, 1 if condition else 2))
    return None


def _is_finite(tensor: ir.Value) -> bool:
    if is_constant(tensor):
        return bool(np.isfinite(array(tensor)).all())
    node = tensor.producer()
    if node is not None and (op(node) in LAYOUT or op(node) in ("Expand", "Slice", "Gather")):
        return _is_finite(operand(node, 0))
    return node is not None and op(node) == "Where" and all(_is_finite(operand(node, index)) for index in (1, 2))
