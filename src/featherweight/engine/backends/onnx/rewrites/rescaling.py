"""Divides a tensor's channels by given scales, and multiplies the weights that read them to match."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import (
    RUNTIME_DOMAIN,
    Editor,
    array,
    constant_shape,
    is_constant,
    only_reader,
    op,
    operand,
    optional_input,
    readers,
    split_constant,
)
from featherweight.engine.backends.onnx.weights import (
    bias_of,
    from_matrix,
    is_product,
    matrix_shape,
    scale_outputs,
    set_bias,
    to_matrix,
)
from featherweight.engine.core.signature import Arrays

_NORM_GAIN = {"LayerNormalization": 1, f"{RUNTIME_DOMAIN}.SkipLayerNormalization": 2}


def rescale_channels(editor: Editor, scales: Arrays) -> bool:
    """`scales` is by the name of a layer; it applies to every layer of that kind that reads the same input."""
    nodes = {node.name: node for node in editor.model.graph.all_nodes()}
    places = {node: place for place, node in enumerate(nodes.values())}
    for name, scale in scales.items():
        source = operand(nodes[name], 0)
        layers = [node for node in readers(source) if _reads_like(node, nodes[name])]
        if path := absorbing_path(nodes[name]):
            _absorb(editor, path[-1], scale)
        else:
            inverse = (1 / scale).reshape(-1, *[1] * _spatial_axes(nodes[name]))
            first = min(layers, key=places.__getitem__)
            source = editor.before(first).add("Mul", source, editor.constant(inverse, f"{name}.smoothing", np.float32))
        for node in layers:
            groups, _, width = matrix_shape(node)
            per_weight = np.tile(scale.reshape(groups, 1, -1), width * groups // len(scale))
            editor.set_constant(node, 1, from_matrix(node, to_matrix(node) * per_weight)[0])
            node.replace_input_with(0, source)
    return bool(scales)


def absorbing_path(layer: ir.Node) -> list[ir.Node]:
    """The nodes from a layer's input up to one that can scale its channels at no cost; empty if there is none."""
    value = operand(layer, 0)
    if value.is_graph_output() or not all(_reads_like(node, layer) for node in readers(value)):
        return []
    path: list[ir.Node] = []
    is_conv = op(layer) == "Conv"
    while (node := value.producer()) is not None and value is node.outputs[0]:
        path.append(node)
        if is_product(node) and op(node) == op(layer):
            return path
        if not is_conv and _gain_inputs(node):
            return path
        if op(node) in ("Relu", "LeakyRelu") or (
            is_conv and op(node) in ("MaxPool", "AveragePool", "GlobalAveragePool")
        ):
            value = operand(node, 0)
        elif not is_conv and op(node) == f"{RUNTIME_DOMAIN}.MultiHeadAttention" and optional_input(node, 3) is None:
            value = operand(node, 2)
        elif not is_conv and (product := _product_before(node)):
            return [*path, product]
        else:
            break
        if only_reader(value) is not node or len(value.uses()) > 1 + len(value.consumers()) - len(readers(value)):
            break
    return []


def _reads_like(node: ir.Node, layer: ir.Node) -> bool:
    return op(node) == op(layer) and is_product(node) and node.graph is layer.graph


def _spatial_axes(layer: ir.Node) -> int:
    return len(constant_shape(layer.inputs[1]) or ()) - 2


def _product_before(add: ir.Node) -> ir.Node | None:
    return next((node for node in add.predecessors() if is_product(node) and bias_of(node)[1] is add), None)


def _gain_inputs(node: ir.Node) -> list[tuple[ir.Node, int]]:
    """The constants of a norm, whole or spelled out, that its output is proportional to."""
    if op(node) in _NORM_GAIN:
        first = _NORM_GAIN[op(node)]
        found = [(node, index) for index in (first, first + 1) if optional_input(node, index) is not None]
    elif op(node) in ("Mul", "Add") and (operands := split_constant(node)):
        found = [(node, node.inputs.index(operands[1]))]
        if op(node) == "Add":
            gain = operands[0].producer()
            before = _gain_inputs(gain) if gain and op(gain) == "Mul" and only_reader(operands[0]) else []
            found = found + before if before else []
    else:
        return []
    vectors = all(is_constant(n.inputs[i]) and len(constant_shape(n.inputs[i]) or ()) == 1 for n, i in found)
    return found if vectors else []


def _absorb(editor: Editor, node: ir.Node, scale: np.ndarray) -> None:
    if is_product(node):
        scale_outputs(editor, node, 1 / scale)
        if (bias := bias_of(node)[0]) is not None:
            set_bias(editor, node, array(bias) / scale)
    for holder, index in _gain_inputs(node):
        editor.set_constant(holder, index, array(holder.inputs[index]) / scale)
