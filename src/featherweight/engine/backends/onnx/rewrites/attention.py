"""Writes attention again, in its plainest form or as the runtime's one operator."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import (
    RUNTIME_DOMAIN,
    Editor,
    op,
    remove_dead_code,
)
from featherweight.engine.backends.onnx.rewrites.attention_patterns import Attention, attention_at, find_attention
from featherweight.engine.backends.onnx.rewrites.joint_attention import split_of, unflattened, untangle
from featherweight.engine.backends.onnx.rewrites.layouts import restate_shapes, unwrap_products
from featherweight.engine.backends.onnx.tracing import traced

__all__ = ["Attention", "additive_mask", "find_attention", "fuse_attention", "simplify_attention", "write_plain"]


def simplify_attention(editor: Editor) -> bool:
    softmaxes = [node for node in editor.model.graph if op(node) == "Softmax"]
    found = [attention for node in softmaxes if (attention := attention_at(node) or untangle(editor, node))]
    for attention in found:
        for source in (attention.query, attention.key, attention.value):
            restate_shapes(editor, source)
    for attention in found:
        write_plain(editor, unflattened(editor, attention) if split_of(attention) else attention)
    if any(map(split_of, found)):
        remove_dead_code(editor.model)
        unwrap_products(editor)
    return bool(found)


def fuse_attention(editor: Editor) -> bool:
    found = [attention for attention in find_attention(editor.model.graph) if not attention.clears_nan]
    for attention in found:
        mask = additive_mask(editor.before(_last_node(attention)), attention)
        if mask is not None:
            mask = _full_mask(editor, attention, mask)
        inputs = attention.query, attention.key, attention.value, *(() if mask is None else (None, None, mask))
        operator = f"{RUNTIME_DOMAIN}.MultiHeadAttention"
        mixed = editor.add(operator, *inputs, num_heads=attention.heads, scale=attention.scale)
        editor.replace(attention.output, _as_output(editor, attention, mixed) if attention.flat else mixed)
    return bool(found)


def write_plain(editor: Editor, attention: Attention) -> ir.Value:
    """Without the copies, guards and empty masks that exporters add, and for any number of queries."""
    editor.before(_last_node(attention))

    def by_head(tensor: ir.Value, size: int, order: list[int]) -> ir.Value:
        split = editor.add("Reshape", tensor, editor.integers([0, 0, attention.heads, size]))
        return editor.add("Transpose", split, perm=order)

    query = by_head(attention.query, attention.head_size, [0, 2, 1, 3])
    scores = editor.add("MatMul", query, by_head(attention.key, attention.head_size, [0, 2, 3, 1]))
    scores = editor.add("Mul", scores, editor.constant(attention.scale, "scale", np.float32))
    if (mask := additive_mask(editor, attention)) is not None:
        scores = editor.add("Add", scores, mask)
    shares = editor.add("Softmax", scores, axis=-1)
    if attention.clears_nan:
        shares = editor.add("Where", editor.add("IsNaN", shares), editor.constant(0, dtype=np.float32), shares)
    mixed = editor.add("MatMul", shares, by_head(attention.value, attention.value_size, [0, 2, 1, 3]))
    output = _as_output(editor, attention, editor.add("Transpose", mixed, perm=[0, 2, 1, 3]))
    editor.replace(attention.output, output)
    return output


def _as_output(editor: Editor, attention: Attention, by_token: ir.Value) -> ir.Value:
    rows = [-1] if attention.flat else [0, 0]
    return editor.add("Reshape", by_token, editor.integers([*rows, attention.heads * attention.value_size]))


def _last_node(attention: Attention) -> ir.Node:
    node = attention.output.producer()
    assert node is not None
    return node


def additive_mask(editor: Editor, attention: Attention) -> ir.Value | None:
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
