"""A classifier reads one token of its last layer, so whatever works token by token need compute only that one."""

from __future__ import annotations

import heapq
from dataclasses import replace

import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import (
    ELEMENTWISE,
    Editor,
    attribute,
    constant_shape,
    op,
    optional_input,
    reduced_axes,
    remove_dead_code,
    scalar,
)
from featherweight.engine.backends.onnx.rewrites.attention import find_attention, write_plain
from featherweight.engine.backends.onnx.rewrites.attention_patterns import Attention
from featherweight.engine.backends.onnx.tracing import set_traced, traced

_TOKENS = -2


def select_early(editor: Editor) -> bool:
    changed = False
    while _move_one_up(editor):
        remove_dead_code(editor.model)
        changed = True
    return changed


def _move_one_up(editor: Editor) -> bool:
    """An unrolled loop has a selector for each step, so what they all need is found once."""
    nodes = list(editor.model.graph)
    tokens = {node: token for node in reversed(nodes) if (token := _selected_token(node)) is not None}
    position = {node: index for index, node in enumerate(nodes)}
    attentions = {x.output: x for x in find_attention(editor.model.graph) if not x.flat} if tokens else {}
    return any(_move_up(editor, x, token, _region(nodes, position, x), attentions) for x, token in tokens.items())


def _move_up(
    editor: Editor, selector: ir.Node, token: int, region: list[ir.Node], by_output: dict[ir.Value, Attention]
) -> bool:
    members = {*region, selector}
    read = (value for node in (*region, selector) for value in node.inputs if value is not None)
    attentions = {value: by_output[value] for value in read if value in by_output and _feeds_only(value, members)}
    if not attentions and not any(op(node) == "MatMul" for node in region):
        return False
    for output, attention in attentions.items():
        producer = output.producer()
        assert producer is not None
        editor.before(producer)
        mask = None if attention.mask is None else _pick(editor, attention.mask, token)
        _narrow(output)
        write_plain(editor, replace(attention, query=_pick(editor, attention.query, token), mask=mask))
    picked: dict[ir.Value, ir.Value] = {}
    for node in region:
        for index, value in enumerate(node.inputs if op(node) in ELEMENTWISE else node.inputs[:1]):
            if value is not None:
                if value not in picked:
                    picked[value] = _pick(editor.before(node), value, token)
                node.replace_input_with(index, picked[value])
        _narrow(node.outputs[0])
    if op(selector) == "Gather":
        selector.replace_input_with(1, editor.integers([0] if constant_shape(selector.inputs[1]) else 0))
    else:
        selector.replace_input_with(1, editor.integers([0]))
        selector.replace_input_with(2, editor.integers([1]))
    return True


def _selected_token(node: ir.Node) -> int | None:
    shape = traced(node.inputs[0]) if op(node) in ("Gather", "Slice") else None
    if shape is None or len(shape) < 3 or shape[_TOKENS] < 2 or (start := scalar(node.inputs[1])) is None:
        return None
    if op(node) == "Gather":
        axis = attribute(node, "axis", 0) if len(constant_shape(node.inputs[1]) or ()) < 2 else None
    else:
        stop, step = scalar(node.inputs[2]), optional_input(node, 4)
        one_token = (stop or 0) >= 2**31 - 1 if start == -1 else stop == start + 1
        axis = scalar(optional_input(node, 3)) if one_token and (step is None or scalar(step) == 1) else None
    return int(start) if axis in (_TOKENS, len(shape) + _TOKENS) else None


def _region(nodes: list[ir.Node], position: dict[ir.Node, int], selector: ir.Node) -> list[ir.Node]:
    """The token-wise nodes whose results reach nothing but the selector, in execution order."""
    members, seen, frontier = {selector}, {selector}, [-position[selector]]
    while frontier:  # latest first, so that a node is decided after all its readers
        node = nodes[-heapq.heappop(frontier)]
        if node is selector or (is_tokenwise(node) and _feeds_only(node.outputs[0], members)):
            members.add(node)
            for earlier in set(node.predecessors()) - seen:
                seen.add(earlier)
                heapq.heappush(frontier, -position[earlier])
    return sorted(members - {selector}, key=position.__getitem__)


def _feeds_only(value: ir.Value, nodes: set[ir.Node]) -> bool:
    return not value.is_graph_output() and bool(value.uses()) and nodes.issuperset(value.consumers())


def is_tokenwise(node: ir.Node) -> bool:
    shape = traced(node.outputs[0])
    if shape is None or len(shape) < 3 or shape[_TOKENS] < 2 or len(node.outputs) > 1:
        return False
    last = (-1, len(shape) - 1)
    match op(node):
        case "MatMul":
            return len(constant_shape(node.inputs[1]) or ()) == 2
        case "LayerNormalization" | "RMSNormalization" | "Softmax" | "LogSoftmax":
            plain = all(len(constant_shape(value) or ()) == 1 for value in node.inputs[1:] if value is not None)
            return plain and attribute(node, "axis", -1) in last
        case "ReduceMean":
            axes = reduced_axes(node)
            return len(axes) == 1 and axes[0] in last and attribute(node, "keepdims", 1) == 1
    return op(node) in ELEMENTWISE and all(traced(value) is not None for value in node.inputs if value is not None)


def _pick(editor: Editor, value: ir.Value, token: int) -> ir.Value:
    """One token of the value, with its axis kept. A value that is broadcast along that axis stays as it is."""
    shape = traced(value)
    if shape is None or len(shape) < 2 or shape[_TOKENS] == 1:
        return value
    picked = editor.add("Gather", value, editor.integers([token]), axis=_TOKENS)
    set_traced(picked, (*shape[:_TOKENS], 1, shape[-1]))
    return picked


def _narrow(value: ir.Value) -> None:
    shape = traced(value) or ()
    set_traced(value, (*shape[:_TOKENS], 1, shape[-1]))
    value.shape = None
