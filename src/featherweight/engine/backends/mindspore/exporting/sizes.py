"""The exporter writes the output sizes of resizes and of transposed convolutions, and with the batch's among them."""

from __future__ import annotations

import numpy as np
import onnx
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import Editor, attribute, op, operand


def without_output_sizes(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Its inputs must still have the example's sizes."""
    if not any(node.op_type in ("ConvTranspose", "Resize") for node in proto.graph.node):
        return proto
    model = ir.from_proto(proto)
    model.ir_version = max(model.ir_version, 7)  # or inference does not see the weights
    for node in model.graph:
        if op(node) == "ConvTranspose":
            _pad_instead(node)
    model = ir.from_proto(onnx.shape_inference.infer_shapes(ir.to_proto(model)))
    editor = Editor(model)
    for node in model.graph:
        if op(node) == "Resize" and len(node.inputs) == 4:
            _scale_instead(node, editor)
    result = ir.to_proto(model)
    del result.graph.value_info[:]  # the axes are freed later
    return result


def _pad_instead(node: ir.Node) -> None:
    """ONNX Runtime refuses the exporter's `output_shape`."""
    mode = attribute(node, "auto_pad", "NOTSET")
    for name in ("output_shape", "auto_pad"):
        node.attributes.pop(name, None)
    if mode != "NOTSET":
        axes = zip(*(attribute(node, name) for name in ("kernel_shape", "dilations", "strides")), strict=True)
        overlaps = [(size - 1) * dilation + 1 - stride for size, dilation, stride in axes]
        cuts = [0 if mode == "VALID" else max(overlap, 0) for overlap in overlaps]
        node.attributes["pads"] = ir.AttrInt64s("pads", [x // 2 for x in cuts] + [x - x // 2 for x in cuts])
        node.attributes["output_padding"] = ir.AttrInt64s("output_padding", [max(-x, 0) for x in overlaps])


def _scale_instead(node: ir.Node, editor: Editor) -> None:
    shapes = operand(node, 0).shape, node.outputs[0].shape
    if all(shape is not None and shape.is_static() for shape in shapes):
        before, after = (np.array(shape.numpy(), np.float64) for shape in shapes if shape is not None)
        scales = (after / before).astype(np.float32)
        # The runtime rounds each new size down.
        scales = np.where(scales * before < after, np.nextafter(scales, np.float32(np.inf)), scales)
        node.replace_input_with(2, editor.constant(scales, "scales"))
        node.resize_inputs(3)
