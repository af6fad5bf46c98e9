"""Brings opsets 9 to 12 up to 17, with the results that ONNX Runtime gives in the old one.

ONNX's own converter changes what Hardmax, RoiAlign and a shrinking Resize compute.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import (
    Editor,
    array,
    attribute,
    constant_shape,
    is_constant,
    op,
    operand,
    optional_input,
)
from featherweight.engine.backends.onnx.ranks import rank_of

# Per-channel DequantizeLinear needs 13; 17 adds LayerNormalization.
OLDEST_UPGRADED, OLDEST_OPSET, UPGRADED_OPSET = 9, 13, 17


def upgrade(editor: Editor) -> None:
    for node in list(editor.model.graph.all_nodes()):
        changed_in, rewrite = _CHANGES.get(op(node), (0, None))
        if rewrite and editor.opset < changed_in:
            rewrite(editor.before(node), node)
        if op(node) == "Resize":
            _drop_empty_inputs(node)
    editor.opset = editor.model.opset_imports[""] = UPGRADED_OPSET
    editor.model.ir_version = max(editor.model.ir_version, 8)


def _to_inputs(names: tuple[str, ...], editor: Editor, node: ir.Node) -> None:
    """Attributes that became the inputs after the first, in this order."""
    for index, name in enumerate(names, 1):
        if name in node.attributes:
            item = node.attributes.pop(name)
            if item.type != ir.AttributeType.FLOAT:
                value = editor.integers(np.atleast_1d(item.value).tolist())
            elif (dtype := operand(node, 0).dtype) is not None:
                with np.errstate(over="ignore"):
                    value = editor.constant(item.value, name, dtype.numpy())
            else:
                value = editor.add("CastLike", editor.constant(item.value, name, np.float32), node.inputs[0])
            node.resize_inputs(index + 1)
            node.replace_input_with(index, value)


def _over_trailing_axes(editor: Editor, node: ir.Node) -> None:
    """These took every axis from `axis` on as one."""
    source, axis = operand(node, 0), attribute(node, "axis", 1)
    if axis == -1 or axis + 1 == rank_of(source):
        node.attributes["axis"] = ir.AttrInt64("axis", -1)
        return
    flat = editor.add(node.op_type, editor.add("Flatten", source, axis=axis), axis=-1)
    editor.replace(node.outputs[0], editor.add("Reshape", flat, editor.add("Shape", source), allowzero=1))


def _resize(editor: Editor, node: ir.Node) -> None:
    """The nearest pixel was the one before along an axis that grows, and the one after along one that shrinks."""
    result, scales, mode = operand(node, 0), operand(node, 1), attribute(node, "mode", "nearest")
    if mode != "nearest" or op(node) == "Upsample" or (is_constant(scales) and (array(scales) >= 1).all()):
        steps = {"floor": scales}
    elif is_constant(scales) and (array(scales) <= 1).all():
        steps = {"ceil": scales}
    else:
        one = editor.constant(1, dtype=np.float32)
        steps = {"ceil": editor.add("Min", scales, one), "floor": editor.add("Max", scales, one)}
    settings = {"mode": "nearest" if mode == "nearest" else "linear", "coordinate_transformation_mode": "asymmetric"}
    for nearest, factors in steps.items():
        result = editor.add("Resize", result, None, factors, nearest_mode=nearest, **settings)
    editor.replace(node.outputs[0], result)


def _drop_empty_inputs(node: ir.Node) -> None:
    """An empty tensor stood for an input that could not be left out."""
    for index in (1, 2):
        if constant_shape(optional_input(node, index)) == (0,):
            node.replace_input_with(index, None)


def _dropout(editor: Editor, node: ir.Node) -> None:
    node.attributes.pop("ratio", None)
    if editor.opset < 10 and len(node.outputs) > 1:  # the mask had the input's type
        newer = editor.node("Dropout", node.inputs[0], outputs=2)
        editor.replace(node.outputs[0], newer.outputs[0])
        editor.replace(node.outputs[1], editor.add("CastLike", newer.outputs[1], node.inputs[0]))


def _scatter(editor: Editor, node: ir.Node) -> None:
    node.op_type = "ScatterElements"


def _roi_align(editor: Editor, node: ir.Node) -> None:
    name = "coordinate_transformation_mode"
    node.attributes[name] = ir.AttrString(name, "output_half_pixel")


# By operator: the opset in which it changed, and what brings it past that.
_CHANGES: dict[str, tuple[int, Callable[[Editor, ir.Node], None]]] = {
    "Slice": (10, partial(_to_inputs, ("starts", "ends", "axes"))),
    "TopK": (10, partial(_to_inputs, ("k",))),
    "Upsample": (10, _resize),
    "Resize": (11, _resize),
    "Clip": (11, partial(_to_inputs, ("min", "max"))),
    "Pad": (11, partial(_to_inputs, ("pads", "value"))),
    "Scatter": (11, _scatter),
    "Dropout": (12, _dropout),
    "Split": (13, partial(_to_inputs, ("split",))),
    **dict.fromkeys(("Squeeze", "Unsqueeze", "ReduceSum"), (13, partial(_to_inputs, ("axes",)))),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), (13, _over_trailing_axes)),
    "RoiAlign": (16, _roi_align),
}
