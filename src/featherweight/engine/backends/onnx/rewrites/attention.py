"""Finds attention by its data flow, and writes it again in its plainest form or as the runtime's one operator."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import (
    RUNTIME_DOMAIN,
    Editor,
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


def simplify_attention(editor: Editor) -> bool:
    found = find_attention(editor.model.graph)
    for attention in found:
        write_plain(editor, attention)
    return bool(found)


def fuse_attention(editor: Editor) -> bool:
    found = [attention for attention in find_attention(editor.model.graph) if not attention.clears_nan]
    for attention in found:
        mask = _additive_mask(editor.before(_last_node(attention)), attention)
        if mask is not None:
            mask = _full_mask(editor, attention, mask)
        inputs = attention.query, attention.key, attention.value, *(() if mask is None else (None, None, mask))
        operator = f"{RUNTIME_DOMAIN}.MultiHeadAttention"
        mixed = editor.add(operator, *inputs, num_heads=attention.heads, scale=attention.scale)
        editor.replace(attention.output, _as_output(editor, attention, mixed) if attention.flat else mixed)
    return bool(found)


def write_plain(editor: Editor, attention: Attention) -> None:
    """Without the copies, guards and empty masks that exporters add, and for any number of queries."""
    editor.before(_last_node(attention))

    def by_head(tensor: ir.Value, size: int, order: list[int]) -> ir.Value:
        split = editor.add("Reshape", tensor, editor.integers([0, 0, attention.heads, size]))
        return editor.add("Transpose", split, perm=order)

    query = by_head(attention.query, attention.head_size, [0, 2, 1, 3])
    scores = editor.add("MatMul", query, by_head(attention.key, attention.head_size, [0, 2, 3, 1]))
    scores = editor.add("Mul", scores, editor.constant(attention.scale, "scale", np.float32))
    if (mask := _additive_mask(editor, attention)) is not None:
        scores = editor.add("Add", scores, mask)
    shares = editor.add("Softmax", scores, axis=-1)
    if attention.clears_nan:
        shares = editor.add("Where", editor.add("IsNaN", shares), editor.constant(0, dtype=np.float32), shares)
    mixed = editor.add("MatMul", shares, by_head(attention.value, attention.value_size, [0, 2, 1, 3]))
    editor.replace(attention.output, _as_output(editor, attention, editor.add("Transpose", mixed, perm=[0, 2, 1, 3])))


def _as_output(editor: Editor, attention: Attention, by_token: ir.Value) -> ir.Value:
    rows = [-1] if attention.flat else [0, 0]
    return editor.add("Reshape", by_token, editor.integers([*rows, attention.heads * attention.value_size]))


def _last_node(attention: Attention) -> ir.Node:
    node = attention.output.producer()
    assert node is not None
    return node


def _additive_mask(editor: Editor, attention: Attention) -> ir.Value | None:
    if attention.fill is None:
        return attention.mask
    return editor.add("Where", attention.mask, *(editor.constant(x, "mask", np.float32) for x in attention.fill))


def _full_mask(editor: Editor, attention: Attention, mask: ir.Value) -> ir.Value:
    """The fused operator broadcasts a mask over batches and heads, but not over tokens."""
    shape = traced(attention.mask) or ()
    if len(shape) == 4 and min(shape[2:]) > 1:
        return mask
    tokens = [
        editor.add("Gather", editor.add("Shape", x), editor.integers([1])) for x in (attention.query, attention.key)
    ]
    return editor.add("Expand", mask, editor.add("Concat", editor.integers([1, 1]), *tokens, axis=0))


def find_attention(graph: ir.Graph) -> list[Attention]:
    return [found for node in graph if op(node) == "Softmax" and (found := _around(node))]


def _around(softmax: ir.Node) -> Attention | None:
    scores, shares = _past_flattening(softmax)
    shape, last = traced(shares), len(traced(softmax.outputs[0]) or ()) - 1
    if shape is None or len(shape) != 4 or attribute(softmax, "axis", -1) not in (-1, last) or 0 in shape:
        return None
    scores, mask, fill = _unmasked(scores)
    scores, scale, steps = _upstream(scores, set())
    product = scores.producer()
    shares, guarded = _past_nan_guard(shares)
    mixing = only_reader(shares)
    if product is None or mixing is None or op(product) != "MatMul" or op(mixing) != "MatMul":
        return None
    if traced(scores) != shape or mixing.inputs[0] is not shares or not all(only_reader(x.outputs[0]) for x in steps):
        return None
    query = _heads(operand(product, 0), shape, (0, 2, 1, 3))
    key = _heads(operand(product, 1), shape, (0, 2, 3, 1))
    value = _heads(operand(mixing, 1), shape, (0, 2, 1, 3))
    output = _joined(mixing.outputs[0])
    if query is None or key is None or value is None or output is None or value[1] != 1:
        return None
    clears_nan = guarded and not (all(np.isfinite(fill)) if fill else mask is None or _is_finite(mask))
    if fill is None and mask is not None and _uniform(mask) == 0:
        mask = None
    scale *= query[1] * key[1]
    flat, sizes = len(traced(output) or ()) == 2, (shape[1], query[2], value[2])
    return Attention(query[0], key[0], value[0], output, flat, *sizes, scale, mask, fill, clears_nan)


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
            if op(_upstream(operand(node, index), set())[0].producer()) == "MatMul":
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


def _upstream(tensor: ir.Value, through: set[str] | frozenset[str]) -> tuple[ir.Value, float, list[ir.Node]]:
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
    source, factor, nodes = _upstream(tensor, LAYOUT)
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
