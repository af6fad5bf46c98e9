"""CPUs compute in float32, and the quantizing operators want it, so float16 is kept only at a model's ends."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import Editor, array, name_of

HALF, SINGLE = ir.DataType.FLOAT16, ir.DataType.FLOAT


def widen_half_precision(editor: Editor) -> None:
    graph = editor.model.graph
    if not any(value.dtype == HALF for value in graph.initializers.values()):
        return
    half_outputs = [value for value in graph.outputs if value.dtype == HALF and value.producer()]
    inner = [value for node in graph.all_nodes() for value in node.outputs]
    for value in (*graph.initializers.values(), *inner, *(x for body in graph.subgraphs() for x in body.inputs)):
        if value.const_value is not None and value.const_value.dtype == HALF:
            value.const_value = ir.tensor(array(value).astype(np.float32), name=value.name)
        if value.dtype == HALF:
            value.dtype = SINGLE
    for node in graph.all_nodes():
        for name, item in list(node.attributes.items()):
            if name in ("to", "dtype") and item.value == HALF:
                node.attributes[name] = ir.AttrInt64(name, SINGLE)
            elif item.type == ir.AttributeType.TENSOR and item.as_tensor().dtype == HALF:
                node.attributes[name] = ir.AttrTensor(name, ir.tensor(item.as_tensor().numpy().astype(np.float32)))
    for value in graph.inputs:
        if value.dtype == HALF:
            uses, widened = list(value.uses()), editor.before(graph[0]).add("Cast", value, to=SINGLE)
            for node, index in uses:
                node.replace_input_with(index, widened)
    for value in half_outputs:
        cast = editor.before(graph[-1]).node("Cast", value, to=HALF)
        graph.append(cast)
        narrowed = cast.outputs[0]
        name, value.name = name_of(value), editor.fresh("widened")
        narrowed.name, narrowed.dtype, narrowed.shape = name, HALF, value.shape
        narrowed.doc_string = value.doc_string
        narrowed.metadata_props.update(value.metadata_props)
        graph.outputs[graph.outputs.index(value)] = narrowed
