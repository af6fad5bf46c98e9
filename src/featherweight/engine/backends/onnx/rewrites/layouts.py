"""Removes what ties a model to the layout of its inner tensors, so that their widths can change."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import Editor, attribute, op, operand
from featherweight.engine.backends.onnx.tracing import LAYOUT, rearranged, set_traced, traced
from featherweight.engine.backends.onnx.weights import bias_of, is_product


def restate_shapes(editor: Editor, source: ir.Value) -> None:
    """Whatever reads the shape of this [batch, token, channel] tensor's heads gets it without their being made."""
    shape = traced(source) or ()
    if shape[1] == 1:
        return
    tensors = [(source, np.arange(np.prod(shape)).reshape(shape) // shape[2])]
    for tensor, rows in tensors:
        for node in tensor.consumers():
            if op(node) in LAYOUT and node.inputs[0] is tensor and traced(node.outputs[0]):
                tensors.append((node.outputs[0], rearranged(rows, [node])))
            elif op(node) == "Shape" and tensor is not source and node.graph is source.graph:
                axes = range(rows.ndim)[attribute(node, "start", 0) : attribute(node, "end")]
                editor.replace(node.outputs[0], _sizes(editor.before(node), source, rows, axes))


def _sizes(editor: Editor, source: ir.Value, rows: np.ndarray, axes: Sequence[int]) -> ir.Value:
    """Each is a constant, times the batch if that changes along the axis, times the tokens if they do."""
    shape = traced(source) or ()
    lines = [np.moveaxis(rows, axis, 0).reshape(rows.shape[axis], -1)[:, 0] for axis in axes]
    varies = np.array([[np.ptp(part) > 0 for part in np.divmod(line, shape[1])] for line in lines]).reshape(-1, 2)
    sizes = editor.integers((np.take(rows.shape, axes) // np.where(varies, shape[:2], 1).prod(1)).tolist())
    known = editor.add("Concat", editor.add("Shape", source), editor.integers([1]), axis=0)
    for axis in (0, 1):
        factors = editor.add("Gather", known, editor.integers(np.where(varies[:, axis], axis, -1).tolist()))
        sizes = editor.add("Mul", sizes, factors)
    return sizes


def unwrap_products(editor: Editor) -> None:
    """A product takes its rows in any layout, so steps before it that those after it undo can go."""
    for node in list(editor.model.graph):
        if op(node) == "MatMul" and is_product(node):
            _unwrap(editor, node)


def _unwrap(editor: Editor, product: ir.Node) -> None:
    before, after, end = list[ir.Node](), list[ir.Node](), bias_of(product)[1].outputs[0]
    source, result = operand(product, 0), end
    while (node := source.producer()) is not None and _moves_rows(node):
        before.insert(0, node)
        source = operand(node, 0)
    while len(nodes := result.consumers()) == 1 and not result.is_graph_output() and _moves_rows(nodes[0]):
        after.append(nodes[0])
        result = nodes[0].outputs[0]
    if len(product.outputs[0].consumers()) != 1:
        return
    for stop in range(len(after), 0, -1):
        for start in range(len(before)):
            source, result = operand(before[start], 0), after[stop - 1].outputs[0]
            if len(traced(source) or ()) == 3 and _cancel([*before[start:], *after[:stop]]):
                product.replace_input_with(0, source)
                product.outputs[0].shape = None
                set_traced(product.outputs[0], traced(result))
                editor.replace(result, end)
                return


def _moves_rows(node: ir.Node) -> bool:
    """Whether it leaves the last axis alone."""
    if op(node) not in LAYOUT or not (old := traced(node.inputs[0])) or not (new := traced(node.outputs[0])):
        return False
    return old[-1] == new[-1] and (op(node) != "Transpose" or attribute(node, "perm", [0])[-1] == len(old) - 1)


def _cancel(nodes: Sequence[ir.Node]) -> bool:
    shape = (traced(nodes[0].inputs[0]) or ())[:-1]
    rows = moved = np.arange(np.prod(shape)).reshape(shape)
    for node in nodes:
        is_turned = op(node) == "Transpose"
        moved = (
            moved.transpose(attribute(node, "perm")[:-1])
            if is_turned
            else moved.reshape((traced(node.outputs[0]) or ())[:-1])
        )
    return np.array_equal(rows, moved)
