"""Does ahead of time what does not depend on the inputs."""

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
    operand,
    optional_input,
    split_constant,
    subgraphs,
)
from featherweight.engine.backends.onnx.weights import bias_of, is_product, scale_outputs, set_bias

_NEVER_FOLDED = ("Random", "Bernoulli", "Multinomial", "Dropout", "DequantizeLinear", "Sequence", "Optional")
_ALLOWED_GROWTH = 65536


def fold_constants(editor: Editor) -> bool:
    changed = False
    for node in list(editor.model.graph.all_nodes()):
        if any(value.is_graph_output() for value in node.outputs):
            continue
        results = _known_sizes(node) or _evaluated(node, editor.opset)
        if results is None:
            continue
        for value, result in zip(node.outputs, results, strict=True):
            value.replace_all_uses_with(editor.constant(result, name_of(value)))
        assert node.graph is not None
        node.graph.remove(node, safe=True)
        changed = True
    return changed


def _evaluated(node: ir.Node, opset: int) -> list[np.ndarray] | None:
    inputs = [value for value in node.inputs if value is not None]
    if not inputs or not all(map(is_constant, inputs)) or node.domain or any(True for _ in subgraphs(node)):
        return None
    if any(word in node.op_type for word in _NEVER_FOLDED):
        return None
    allowed = 2 * sum(value.const_value.nbytes for value in inputs if value.const_value) + _ALLOWED_GROWTH
    if sum(math.prod(x.shape.numpy()) for x in node.outputs if x.shape is not None and x.shape.is_static()) > allowed:
        return None
    from onnx.reference import ReferenceEvaluator  # slow to import

    feeds = {name_of(value): array(value) for value in inputs}
    function = ir.serde.serialize_node(node)
    try:
        with np.errstate(all="ignore"):
            results = [np.asarray(x) for x in ReferenceEvaluator(function, opsets={"": opset}).run(None, feeds)]
    except Exception:  # the reference evaluator lacks some operators; the runtime will compute those
        return None
    expected = [value.dtype for value in node.outputs]
    if len(results) != len(expected) or any(x.dtype.kind in "OU" for x in results):
        return None
    if sum(x.nbytes for x in results) > allowed:
        return None
    return [
        x if dtype is None else x.astype(dtype.numpy(), copy=False) for x, dtype in zip(results, expected, strict=True)
    ]


def _known_sizes(node: ir.Node) -> list[np.ndarray] | None:
    """The result of reading axes whose sizes are fixed, even if the tensor's other axes are free."""
    source = node if op(node) == "Shape" else operand(node, 0).producer() if op(node) in ("Gather", "Slice") else None
    if source is None or op(source) != "Shape" or (shape := operand(source, 0).shape) is None:
        return None
    sizes = np.array([size if isinstance(size, int) else -1 for size in shape], np.int64)
    sizes = sizes[attribute(source, "start", 0) : attribute(source, "end")]
    if node is not source:
        if not all(is_constant(value) for value in node.inputs[1:] if value is not None):
            return None
        if op(node) == "Gather":
            sizes = np.asarray(sizes[array(node.inputs[1])])
        else:
            step = 1 if optional_input(node, 4) is None else array(node.inputs[4]).item()
            sizes = sizes[array(node.inputs[1]).item() : array(node.inputs[2]).item() : step]
    return [sizes] if (sizes >= 0).all() else None


def fold_into_products(editor: Editor) -> None:
    """Folds a BatchNormalization, and a constant factor or offset per channel, into the product before it."""
    for node in list(editor.model.graph.all_nodes()):
        if node.graph is None or not is_product(node):
            continue
        while True:
            end = bias_of(node)[1]
            follower = only_reader(end.outputs[0])
            affine = None if follower is None else _affine(follower, node, end.outputs[0])
            if follower is None or affine is None:
                break
            bias = bias_of(node)[0]
            offset = affine[1] + (0 if bias is None else array(bias).ravel() * affine[0])
            scale_outputs(editor, node, affine[0])
            result = end.outputs[0]
            editor.replace(follower.outputs[0], result)
            assert follower.graph is not None
            follower.graph.remove(follower, safe=True)
            if bias is not None or offset.any():
                set_bias(editor, node, offset)


def _affine(node: ir.Node, product: ir.Node, source: ir.Value) -> tuple[np.ndarray, np.ndarray] | None:
    """The factor and the offset that the node applies to each of the product's channels."""
    weights = constant_shape(product.inputs[1]) or ()
    if op(product) == "MatMul":
        channels, trailing, rank = weights[1], 0, source.shape.rank() if source.shape is not None else 1
    else:
        channels = weights[0] if op(product) == "Conv" else weights[1] * attribute(product, "group", 1)
        trailing, rank = len(weights) - 2, len(weights)
    if op(node) == "BatchNormalization":
        if rank != trailing + 2 or attribute(node, "training_mode", 0) or not all(map(is_constant, node.inputs[1:])):
            return None
        gain, shift, mean, variance = (array(value).astype(np.float64) for value in node.inputs[1:])
        factor = gain / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
        return factor, shift - mean * factor
    if op(node) not in ("Mul", "Add") or (operands := split_constant(node)) is None:
        return None
    shape = constant_shape(operands[1]) or ()
    if len(shape) > rank or any(size != 1 and axis != trailing for axis, size in enumerate(reversed(shape))):
        return None
    values = array(operands[1]).ravel()
    if values.size not in (1, channels) or not np.isfinite(values).all():
        return None
    values = np.broadcast_to(values, channels)
    return (values, np.zeros(channels)) if op(node) == "Mul" else (np.ones(channels), values)
