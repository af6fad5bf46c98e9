"""How each operator lays out its weights and its bias, and the core's one layout: [group, output channel, weight]."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import (
    Editor,
    array,
    attribute,
    constant_shape,
    is_constant,
    name_of,
    only_reader,
    op,
    optional_input,
    split_constant,
)

RECURRENT = ("LSTM", "GRU", "RNN")
LAYERS = ("MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "Gather", *RECURRENT)
# The key, in `meta`, that marks an Identity which stands for the weights of an operator with no integer kernel.
HOLDER = "featherweight.holder"
_SHORTEST_ROW = 32


def is_float_constant(value: ir.Value | None) -> bool:
    tensor = value.const_value if value is not None and is_constant(value) else None
    return tensor is not None and tensor.dtype == ir.DataType.FLOAT and tensor.size > 0


def is_product(node: ir.Node) -> bool:
    """Whether it is a convolution or a matrix product with constant weights and, if any, a constant bias."""
    if op(node) not in ("MatMul", "Conv", "ConvTranspose") or is_constant(node.inputs[0]):
        return False
    if not is_float_constant(node.inputs[1]):
        return False
    if op(node) == "MatMul":
        return len(constant_shape(node.inputs[1]) or ()) == 2
    return optional_input(node, 2) is None or is_constant(node.inputs[2])


def is_stack(node: ir.Node) -> bool:
    """Whether it is a product with several constant matrices at once, each of which is a group."""
    return op(node) == "MatMul" and is_float_constant(node.inputs[1]) and len(_shape(node, 1)) > 2


def has_weights(node: ir.Node) -> bool:
    if HOLDER in node.meta or is_stack(node):
        return True
    if op(node) in RECURRENT:
        return all(map(is_float_constant, node.inputs[1:3]))
    if op(node) == "Gather":
        shape = _shape(node, 0)
        is_table = is_float_constant(node.inputs[0]) and len(shape) == 2 and shape[1] > 4  # else scales cost as much
        return is_table and attribute(node, "axis", 0) == 0 and not is_constant(node.inputs[1])
    return is_product(node)


def weight_inputs(node: ir.Node) -> tuple[int, ...]:
    return (0,) if op(node) in ("Gather", "Identity") else (1, 2) if op(node) in RECURRENT else (1,)


def matrix_shape(node: ir.Node) -> tuple[int, int, int]:
    shape, groups = _shape(node, weight_inputs(node)[0]), attribute(node, "group", 1)
    match op(node):
        case "MatMul":
            return math.prod(shape[:-2]), shape[-1], shape[-2]
        case "Identity":
            rows = max((axis for axis in range(len(shape)) if math.prod(shape[axis:]) >= _SHORTEST_ROW), default=0)
            return 1, math.prod(shape[:rows]), math.prod(shape[rows:])
        case "Gather":
            return 1, shape[0], shape[1]
        case "Conv":
            return groups, shape[0] // groups, math.prod(shape[1:])
        case "ConvTranspose":
            return groups, shape[1], shape[0] // groups * math.prod(shape[2:])
    return shape[0], shape[1], shape[2] + shape[2] % 2 + _shape(node, 2)[2]


def to_matrix(node: ir.Node) -> np.ndarray:
    weights, shape = array(node.inputs[weight_inputs(node)[0]]), matrix_shape(node)
    match op(node):
        case "MatMul":
            weights = weights.swapaxes(-1, -2)
        case "Conv":
            weights = np.moveaxis(weights, 1, -1)
        case "ConvTranspose":
            weights = np.moveaxis(weights.reshape(shape[0], -1, *weights.shape[1:]), 1, -1)
        case "LSTM" | "GRU" | "RNN":
            # Input and recurrent weights side by side; the gap keeps each one's pairs aligned.
            gap = np.zeros((*shape[:2], weights.shape[2] % 2), np.float32)
            weights = np.concatenate([weights, gap, array(node.inputs[2])], axis=-1)
    return np.ascontiguousarray(weights.reshape(shape))


def from_matrix(node: ir.Node, matrix: np.ndarray) -> list[np.ndarray]:
    """The inverse of `to_matrix`: one array for each of `weight_inputs`."""
    shape = _shape(node, weight_inputs(node)[0])
    match op(node):
        case "MatMul":
            return [matrix.swapaxes(-1, -2).reshape(shape)]
        case "Gather" | "Identity":
            return [matrix.reshape(shape)]
        case "Conv":
            return [np.moveaxis(matrix.reshape(shape[0], *shape[2:], shape[1]), -1, 1)]
        case "ConvTranspose":
            return [np.moveaxis(matrix.reshape(len(matrix), *shape[1:], -1), -1, 1).reshape(shape)]
    return [matrix[..., : shape[2]], matrix[..., shape[2] + shape[2] % 2 :]]


def scale_outputs(editor: Editor, node: ir.Node, factors: np.ndarray) -> None:
    """Multiplies each output channel's weights, and not its bias."""
    matrix = to_matrix(node)
    editor.set_constant(node, 1, from_matrix(node, matrix * factors.reshape(*matrix.shape[:2], 1))[0])


def bias_of(node: ir.Node) -> tuple[ir.Value | None, ir.Node]:
    """A layer's bias, and the node that adds it: a MatMul leaves that to the Add after it."""
    if op(node) in ("Conv", "ConvTranspose"):
        return optional_input(node, 2), node
    add = only_reader(node.outputs[0]) if op(node) == "MatMul" and not is_stack(node) else None
    operands = split_constant(add) if add is not None and op(add) == "Add" else None
    if add is not None and operands is not None and constant_shape(operands[1]) == _shape(node, 1)[1:]:
        return operands[1], add
    return None, node


def set_bias(editor: Editor, node: ir.Node, bias: np.ndarray | ir.Value) -> None:
    value = bias if isinstance(bias, ir.Value) else editor.constant(bias, f"{name_of(node)}.bias", np.float32)
    old, end = bias_of(node)
    if op(node) != "MatMul":
        node.resize_inputs(3)
        node.replace_input_with(2, value)
    elif old is not None:
        end.replace_input_with(end.inputs.index(old), value)
    else:
        editor.after(node).interpose(node.outputs[0], "Add", value)
        editor.before(node)


def _shape(node: ir.Node, index: int) -> tuple[int, ...]:
    return constant_shape(node.inputs[index]) or ()
