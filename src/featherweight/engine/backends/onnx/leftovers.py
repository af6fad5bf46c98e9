"""Weights that no layer with a kernel reads: which of them can be stored as integers, and why the rest cannot."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import (
    ORIGIN,
    RUNTIME_DOMAIN,
    Editor,
    array,
    attribute,
    constant_shape,
    is_constant,
    is_custom,
    name_of,
    op,
    operand,
)
from featherweight.engine.backends.onnx.weights import HOLDER, has_weights, is_float_constant
from featherweight.engine.core.graph import SMALLEST_EMBEDDING, Layer, LayerKind

_PRODUCTS: dict[str, LayerKind] = {
    **dict.fromkeys(("MatMul", "Gemm", "Einsum"), "linear"),
    "Conv": "conv",
    "ConvTranspose": "conv_transpose",
}
# By operator, the inputs that are learned weights whatever their layout.
_WEIGHTS = {
    **dict.fromkeys(("MatMul", "Conv", "ConvTranspose"), range(2)),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), range(1, 3)),
    "Einsum": range(8),
    "Gather": range(1),
    "DeformConv": range(1, 2),
    **{f"{RUNTIME_DOMAIN}.{name}": range(1, 2) for name in ("Attention", "FusedConv", "FusedGemm", "FusedMatMul")},
    f"{RUNTIME_DOMAIN}.EmbedLayerNormalization": range(2, 5),
}
# Fewer weights save less than the nodes that unpack them cost.
_FEWEST = 256
_QUANTIZED = ("Quantize", "Dequantize", "QLinear", "QGemm", "QAttention", "MatMulNBits", "MatMulInteger", "BlockQuant")


def hold_other_weights(editor: Editor) -> None:
    """Puts an Identity after each, which is then a layer that has weights and does nothing with them."""
    for node in list(editor.model.graph.all_nodes()):
        if has_weights(node):
            continue
        for index in _weight_inputs(node):
            shape = constant_shape(node.inputs[index]) or ()
            is_table = len(shape) > 1 and math.prod(shape) >= (SMALLEST_EMBEDDING if op(node) == "Gather" else _FEWEST)
            is_narrow = op(node) == "Gather" and len(shape) == 2 and shape[1] <= 4  # anchors, or a palette
            if is_table and not is_narrow and _is_floating(operand(node, index).dtype):
                node.replace_input_with(index, _held(editor.before(node), node, operand(node, index)))


def _held(editor: Editor, reader: ir.Node, weights: ir.Value) -> ir.Value:
    single = weights if is_float_constant(weights) else editor.constant(array(weights), name_of(weights), np.float32)
    holder = editor.node("Identity", single, name=editor.fresh(f"{reader.name}/weights"))
    holder.meta.update({HOLDER: True, ORIGIN: (reader.op_type, reader.name, weights.name)})
    return holder.outputs[0] if single is weights else editor.add("Cast", holder.outputs[0], to=weights.dtype)


def _weight_inputs(node: ir.Node) -> list[int]:
    if op(node) == "Scan":  # a stack of matrices, one for each pass
        scanned = range(len(node.inputs) - attribute(node, "num_scan_inputs"), len(node.inputs))
        return [index for index in scanned if len(constant_shape(node.inputs[index]) or ()) > 2]
    return [index for index in _WEIGHTS.get(op(node), ()) if index < len(node.inputs)]


def float_layer(node: ir.Node) -> Layer | None:
    """For a node that is no layer, but reads a product's weights or many other floats."""
    is_product = op(node) in _PRODUCTS and any(map(is_float_constant, node.inputs[:2]))
    floats = [x for x in dict.fromkeys(node.inputs) if x is not None and is_constant(x) and _is_floating(x.dtype)]
    listed = [item.value for item in node.attributes.values() if item.type == ir.AttributeType.FLOATS]
    size = sum(math.prod(constant_shape(value) or ()) for value in floats) + sum(map(len, listed))
    if (not is_product and size < SMALLEST_EMBEDDING) or any(word in node.op_type for word in _QUANTIZED):
        return None

    def read() -> np.ndarray:
        return np.concatenate([*(array(x).ravel() for x in floats), *listed]).astype(np.float32).reshape(1, 1, -1)

    # As an embedding, it counts for no work and is neither the first layer nor the last.
    name, kind = name_of(node), _PRODUCTS[op(node)] if is_product else "embedding"
    aliases = frozenset({name, *map(name_of, floats)})
    return Layer(
        name, kind, node.op_type, "", (1, 1, size), read, lambda: None, ("float",), _reason(node), aliases=aliases
    )


def _is_floating(dtype: ir.DataType | None) -> bool:
    return dtype is not None and dtype.is_floating_point() and dtype.bitwidth > 8


def _reason(node: ir.Node) -> str:
    if node.domain == "ai.onnx.ml":
        return "the operator keeps its numbers in attributes, which cannot be integers"
    if is_custom(node):
        return "what a custom operator does with its constants is unknown"
    if op(node) in _PRODUCTS:
        return "it has no integer kernel in this form, and too few weights to store as integers"
    return "its constants are not a product's weights, and may have to be exact"
