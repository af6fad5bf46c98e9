"""The quantizing operators want float32, so other float types are kept only around the layers or the whole model."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import Editor, array, constant_shape, is_constant, is_custom, name_of, op
from featherweight.engine.backends.onnx.weights import LAYERS
from featherweight.engine.core.graph import SMALLEST_EMBEDDING

HALF, SINGLE = ir.DataType.FLOAT16, ir.DataType.FLOAT
_OTHER_FLOATS = (HALF, ir.DataType.BFLOAT16, ir.DataType.DOUBLE)


def widen_half_precision(editor: Editor) -> None:
    """CPUs compute float16 in float32 anyway. A model is left as it is if some part of it must see float16."""
    graph = editor.model.graph
    ends = (*graph.inputs, *graph.outputs)
    if not any(value.dtype == HALF and is_constant(value) for value in graph.initializers.values()):
        return
    if any(is_custom(node) or op(node) == "BitCast" for node in graph.all_nodes()):
        return
    if any(x.dtype == HALF and (not isinstance(x.type, ir.TensorType) or is_constant(x)) for x in ends):
        return
    half_outputs = [value for value in dict.fromkeys(graph.outputs) if value.dtype == HALF and value.producer()]
    inner = [value for node in graph.all_nodes() for value in node.outputs]
    inner += [value for body in graph.subgraphs() for value in (*body.inputs, *body.initializers.values())]
    for value in (*filter(is_constant, graph.initializers.values()), *inner):
        if value.const_value is not None and value.const_value.dtype == HALF:
            value.const_value = editor.tensor(array(value).astype(np.float32), name_of(value))
        if isinstance(value.type, ir.TensorType) and value.dtype == HALF:
            value.type = ir.TensorType(SINGLE)  # values may share one type object
        elif value.dtype == HALF:
            value.dtype = SINGLE
    for node in graph.all_nodes():
        for name, item in list(node.attributes.items()):
            if name in ("to", "dtype", "output_dtype") and item.value == HALF:
                node.attributes[name] = ir.AttrInt64(name, SINGLE)
            elif item.type == ir.AttributeType.TENSOR and item.as_tensor().dtype == HALF:
                node.attributes[name] = ir.AttrTensor(name, ir.tensor(item.as_tensor().numpy().astype(np.float32)))
    for value in graph.inputs:
        if value.dtype == HALF:
            uses, widened = list(value.uses()), editor.at_start(graph).add("Cast", value, to=SINGLE)
            if any(op(node) in ("ReduceMean", "Pow") for node, _ in uses):
                widened = editor.barrier(widened)  # the runtime would join the Cast to a norm, with the wrong types
            widened.type, widened.shape = ir.TensorType(SINGLE), value.shape
            for node, index in uses:
                node.replace_input_with(index, widened)
    for value in half_outputs:
        narrowed = editor.at_end(graph).add("Cast", value, to=HALF)
        name, value.name = name_of(value), editor.fresh("widened")
        narrowed.name, narrowed.dtype, narrowed.shape = name, HALF, value.shape
        narrowed.doc_string = value.doc_string
        narrowed.metadata_props.update(value.metadata_props)
        graph.outputs[:] = [narrowed if output is value else output for output in graph.outputs]


def compute_layers_in_float32(editor: Editor) -> None:
    """Casts around each layer of another float type. What lies between layers may need float64's digits."""
    converted: dict[ir.Value, ir.Value] = {}
    for node in list(editor.model.graph.all_nodes()):
        weights = [x for x in node.inputs[:2] if x is not None and is_constant(x) and x.dtype in _OTHER_FLOATS]
        if op(node) not in LAYERS or not weights or (op(node) == "Gather" and not _is_table(weights[0])):
            continue
        # The other inputs are indices, or the lengths of sequences.
        places = [0] if op(node) == "Gather" else [x for x in range(len(node.inputs)) if x != 4 or op(node) == "Einsum"]
        for index in places:
            if (value := node.inputs[index]) is None:
                continue
            if is_constant(value) and value not in converted:
                converted[value] = editor.constant(array(value), name_of(value), np.float32)
            single = converted.get(value) or editor.before(node).add("Cast", value, to=SINGLE)
            single.type, single.shape = ir.TensorType(SINGLE), value.shape
            node.replace_input_with(index, single)
        for result in node.outputs:
            if result.uses() or result.is_graph_output():
                editor.after(node).interpose(result, "Cast", to=weights[0].dtype)
            result.type = ir.TensorType(SINGLE)


def _is_table(value: ir.Value) -> bool:
    shape = constant_shape(value) or ()
    return len(shape) > 1 and shape[-1] > 4 and math.prod(shape) >= SMALLEST_EMBEDDING
