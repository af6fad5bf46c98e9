"""Brings an attention whose query, key and value come from one product to one form: that product, then a Split."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import (
    Editor,
    array,
    attribute,
    is_constant,
    only_reader,
    op,
    operand,
    optional_input,
)
from featherweight.engine.backends.onnx.rewrites.attention_patterns import Attention, Core, core_of, upstream
from featherweight.engine.backends.onnx.tracing import LAYOUT, rearranged, set_traced, traced

_PICKING = frozenset({"Split", "Slice", "Gather"})
_SWAPPED = [1, 0, 2]


def split_of(attention: Attention) -> ir.Node | None:
    """The Split that gives its query, key and value, if one does."""
    nodes = {x.producer() for x in (attention.query, attention.key, attention.value)}
    return node if len(nodes) == 1 and op(node := nodes.pop()) == "Split" else None


def unflattened(editor: Editor, attention: Attention) -> Attention:
    """With an output that is [batch, token, channel]."""
    if not attention.flat:
        return attention
    batch, tokens, _ = traced(attention.query) or ()
    return replace(attention, output=_standing_for(editor, attention.output, batch, tokens, swapped=False), flat=False)


def untangle(editor: Editor, softmax: ir.Node) -> Attention | None:
    """For any way of picking the three out of one tensor, be its tokens first or its heads joined to its batch.

    The attention that it returns has yet to be written.
    """
    if (core := core_of(softmax)) is None:
        return None
    ends = operand(core.product, 0), operand(core.product, 1), operand(core.mixing, 1)
    picks = [pick for end in ends if (pick := _picked(end))]
    if len(picks) != 3 or len({pick[0] for pick in picks}) > 1 or picks[2][1] != 1:
        return None
    source, places = picks[0][0], [picks[0][2], picks[1][2].swapaxes(-1, -2), picks[2][2]]
    size, tokens, width = places[0].shape[-1], places[0].shape[-2], (traced(source) or ())[-1]
    heads, whole = width // 3 // size, np.arange(np.prod(traced(source) or ())).reshape(traced(source) or ())
    if (
        width != 3 * heads * size
        or core.shape[-2:] != (tokens, tokens)
        or source.dtype not in (None, ir.DataType.FLOAT)
    ):
        return None
    for swapped in (False, True):
        by_row = whole.transpose(_SWAPPED) if swapped else whole
        batch = len(by_row)
        if by_row.shape[1] != tokens or core.shape[:-2] not in ((batch, heads), (batch * heads,)):
            continue
        thirds = by_row.reshape(batch, tokens, 3, heads, size).transpose(2, 0, 3, 1, 4)
        order = [i for x in places for i, third in enumerate(thirds) if np.array_equal(x.ravel(), third.ravel())]
        if sorted(order) == [0, 1, 2] and (output := _plain_output(editor, core, batch, heads)) is not None:
            mask = _mask_by_head(editor.before(softmax), core, heads)
            parts = _thirds(editor.before(core.product), source, by_row.shape, swapped=swapped)
            query, key, value = (parts[index] for index in order)
            sizes, scale = (heads, size, size), core.scale * picks[0][1] * picks[1][1]
            return Attention(query, key, value, output, False, *sizes, scale, mask, core.fill, core.clears_nan)
    return None


def _picked(tensor: ir.Value) -> tuple[ir.Value, float, np.ndarray] | None:
    """The tensor of three axes that this is taken from, the factor between them, and each element's place in it."""
    source, factor, nodes = upstream(tensor, LAYOUT | _PICKING)
    shape = traced(source)
    if shape is None or len(shape) != 3 or not any(op(node) in _PICKING for node in nodes):
        return None
    places = np.arange(np.prod(shape)).reshape(shape)
    for node, following in zip(nodes, [*nodes[1:], None], strict=True):
        result = tensor if following is None else next(x for x in node.outputs if x in following.inputs)
        if op(node) not in _PICKING:
            places = rearranged(places, [node])
        elif all(x is None or is_constant(x) for x in node.inputs[1:]) and all(map(traced, node.outputs)):
            places = _part(places, node, result)
        else:
            return None
    return (source, factor, places) if places.shape == traced(tensor) else None


def _part(places: np.ndarray, node: ir.Node, result: ir.Value) -> np.ndarray:
    axis = attribute(node, "axis", 0)
    if op(node) == "Gather":
        return places.take(array(node.inputs[1]), axis)
    if op(node) == "Split":
        ends = np.cumsum([(traced(x) or ())[axis] for x in node.outputs])
        return np.split(places, ends, axis)[node.outputs.index(result)]
    starts, stops = array(node.inputs[1]).tolist(), array(node.inputs[2]).tolist()
    axes, steps = (
        usual if (given := optional_input(node, index)) is None else array(given).tolist()
        for index, usual in ((3, range(len(starts))), (4, [1] * len(starts)))
    )
    for axis, start, stop, step in zip(axes, starts, stops, steps, strict=True):
        places = places.take(np.arange(places.shape[axis])[start:stop:step], axis)
    return places


def _thirds(editor: Editor, source: ir.Value, shape: tuple[int, ...], *, swapped: bool) -> list[ir.Value]:
    if swapped:
        set_traced(source := editor.add("Transpose", source, perm=_SWAPPED), shape)
    parts = list(editor.node("Split", source, editor.integers([shape[2] // 3] * 3), outputs=3, axis=-1).outputs)
    for part in parts:
        set_traced(part, (*shape[:2], shape[2] // 3))
    return parts


def _mask_by_head(editor: Editor, core: Core, heads: int) -> ir.Value | None:
    shape = traced(core.mask) or ()
    if len(core.shape) == 4 or len(shape) < 3 or shape[0] == 1:
        return core.mask
    return editor.add(
        "Reshape", editor.add("Unsqueeze", core.mask, editor.integers([1])), editor.integers([-1, heads, 0, 0])
    )


def _plain_output(editor: Editor, core: Core, batch: int, heads: int) -> ir.Value | None:
    """The heads put back together as [batch, token, channel]. It is added if the model has them in another layout."""
    mixed = core.mixing.outputs[0]
    shape = traced(mixed) or ()
    places = np.arange(np.prod(shape)).reshape(shape)
    joined = places.reshape(batch, heads, *shape[-2:]).transpose(0, 2, 1, 3).reshape(batch, shape[-2], -1)
    while (node := only_reader(mixed)) is not None and op(node) in LAYOUT:
        mixed, places = node.outputs[0], rearranged(places, [node])
        for swapped, layout in ((False, joined), (True, joined.transpose(_SWAPPED))):
            if np.array_equal(places, layout) or np.array_equal(places, layout.reshape(-1, layout.shape[-1])):
                return _standing_for(editor, mixed, batch, shape[-2], swapped=swapped)
    return None


def _standing_for(editor: Editor, output: ir.Value, batch: int, tokens: int, *, swapped: bool) -> ir.Value:
    """A [batch, token, channel] tensor, yet to be computed, from which `output` now follows."""
    shape, node = traced(output) or (), output.producer()
    if len(shape) == 3 and not swapped:
        return output
    assert node is not None
    last = plain = editor.before(node).add("Identity", node.inputs[0])
    set_traced(plain, (batch, tokens, shape[-1]))
    if swapped:
        set_traced(last := editor.add("Transpose", last, perm=_SWAPPED), (tokens, batch, shape[-1]))
    editor.replace(output, last if len(shape) == 3 else editor.add("Reshape", last, editor.integers([-1, shape[-1]])))
    return plain
