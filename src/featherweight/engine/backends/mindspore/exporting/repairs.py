"""Turns what MindSpore's exporter wrote into the model that was meant."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import Editor, attribute, constant_shape, op, operand, remove_dead_code
from featherweight.engine.backends.onnx.markers import DOMAIN
from featherweight.engine.core.errors import InputError

Labels = Mapping[int, str]


def with_names(proto: onnx.ModelProto, inputs: Sequence[str], outputs: Sequence[str]) -> onnx.ModelProto:
    """The exporter's own `output_names` breaks a graph that ends in a reshape."""
    model = ir.from_proto(proto)
    graph, editor = model.graph, Editor(model)
    if (len(graph.inputs), len(graph.outputs)) != (len(inputs), len(outputs)):
        raise InputError("MindSpore's exporter lost an input or an output. Take and return only tensors that are used.")
    for index, value in enumerate(graph.outputs):
        if value.producer() is None or value in graph.outputs[:index]:  # one value cannot have two names
            graph.append(copy := ir.node("Identity", [value], name=editor.fresh("Identity")))
            copy.outputs[0].type, copy.outputs[0].shape = value.type, value.shape
            graph.outputs[index] = copy.outputs[0]
    for value, name in zip([*graph.inputs, *graph.outputs], [*inputs, *outputs], strict=True):
        value.name = name
    return ir.to_proto(model)


def free_axes(model: onnx.ModelProto, grown: onnx.ModelProto, inputs: Sequence[Labels]) -> None:
    """The exporter writes every size as a constant. `grown` is an export with other sizes on the free axes."""
    for node, other in zip(model.graph.node, grown.graph.node, strict=False):
        if node.op_type == other.op_type == "Constant" and _is_shape_of_reshape(node, model):
            sizes, others = (onnx.numpy_helper.to_array(x.attribute[0].t) for x in (node, other))
            if sizes.shape == others.shape:
                # Only one size can be inferred. Others are copied from the input, which a run then has to confirm.
                free = -1 if np.sum((sizes != others) | (sizes < 0)) == 1 else 0
                node.attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.where(sizes == others, sizes, free)))
    names: dict[tuple[int, int], str] = {}
    for value, other, labels in zip(model.graph.input, grown.graph.input, inputs, strict=True):
        for axis, label in labels.items():
            names.setdefault((_axes(value)[axis].dim_value, _axes(other)[axis].dim_value), label)
            _axes(value)[axis].dim_param = label
    for value, other in zip(model.graph.output, grown.graph.output, strict=True):
        for index, (axis, larger) in enumerate(zip(_axes(value), _axes(other), strict=True)):
            if axis.dim_value != larger.dim_value:
                axis.dim_param = names.get((axis.dim_value, larger.dim_value), f"{value.name}_axis_{index}")


def repaired(proto: onnx.ModelProto, marks: Mapping[str, tuple[str, dict[str, Any]]], opset: int) -> ir.Model:
    """Quantizers and layers get their markers last, since no tool can infer shapes through those."""
    model = ir.from_proto(proto)
    for node, operator, attributes in _marked(model, marks):
        if not operator.startswith(DOMAIN):
            placeholder = operand(node, 0).producer()
            assert placeholder is not None
            _become(node, operator, attributes, placeholder.inputs)
    for node in model.graph:
        if op(node) == "Conv":
            _spell_out_padding(node)
    remove_dead_code(model)
    model.ir_version = max(model.ir_version, 7)
    model = ir.from_proto(
        onnx.shape_inference.infer_shapes(onnx.version_converter.convert_version(ir.to_proto(model), opset))
    )
    for node, operator, attributes in _marked(model, marks):
        _become(node, operator, attributes, node.inputs[:1])
        model.opset_imports[DOMAIN] = 1
    remove_dead_code(model)
    return model


def _marked(model: ir.Model, marks: Mapping[str, tuple[str, dict[str, Any]]]) -> list[tuple[ir.Node, str, Any]]:
    products = [(node, operand(node, 1).name or "") for node in model.graph.all_nodes() if op(node) == "Mul"]
    return [(node, *marks[name]) for node, name in products if name in marks]


def _become(node: ir.Node, operator: str, attributes: dict[str, Any], inputs: Sequence[ir.Value | None]) -> None:
    node.domain, _, node.op_type = operator.rpartition(".")
    node.resize_inputs(len(inputs))
    for index, value in enumerate(inputs):
        node.replace_input_with(index, value)
    for item in ir.convenience.convert_attributes(attributes):
        node.attributes[item.name] = item


def _spell_out_padding(node: ir.Node) -> None:
    """ONNX Runtime refuses "same" padding with dilations. At stride 1 it does not depend on the input's size."""
    dilations, is_same = attribute(node, "dilations", ()), attribute(node, "auto_pad") == "SAME_UPPER"
    if is_same and max(dilations, default=1) > 1 and set(attribute(node, "strides", (1,))) == {1}:
        kernel = attribute(node, "kernel_shape") or (constant_shape(node.inputs[1]) or ())[2:]
        totals = [(size - 1) * dilation for size, dilation in zip(kernel, dilations, strict=True)]
        del node.attributes["auto_pad"]
        node.attributes["pads"] = ir.AttrInt64s("pads", [x // 2 for x in totals] + [x - x // 2 for x in totals])


def _is_shape_of_reshape(constant: onnx.NodeProto, model: onnx.ModelProto) -> bool:
    return any(node.op_type == "Reshape" and node.input[1] == constant.output[0] for node in model.graph.node)


def _axes(value: onnx.ValueInfoProto) -> Any:
    return value.type.tensor_type.shape.dim
