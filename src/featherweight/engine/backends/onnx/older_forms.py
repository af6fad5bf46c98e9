"""How to say, in an older opset, what the operators that PyTorch's exporter often writes say in a newer one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import (
    Editor,
    attribute,
    is_constant,
    operand,
    optional_input,
    reduced_axes,
)


@dataclass(frozen=True)
class OlderForm:
    before: int
    """The opset that brought the newer form."""
    write: Callable[[Editor, ir.Node], None]
    """Attributes that the older operator lacks are dropped afterwards."""
    applies: Callable[[ir.Node], bool] = lambda node: True


def _axes_are_known(node: ir.Node) -> bool:
    axes = optional_input(node, 1)
    is_idle = not reduced_axes(node) and attribute(node, "noop_with_empty_axes", 0)
    return (axes is None or is_constant(axes)) and not is_idle


def _reduction(editor: Editor, node: ir.Node) -> None:
    if axes := reduced_axes(node):
        node.attributes["axes"] = ir.AttrInt64s("axes", axes)
    node.resize_inputs(1)


def _split(editor: Editor, node: ir.Node) -> None:
    """With `num_outputs`, the last part may be smaller; without, the parts must be equal or listed."""
    if "num_outputs" not in node.attributes:
        return
    source, parts, axis = operand(node, 0), len(node.outputs), attribute(node, "axis", 0)
    size = None if source.shape is None else source.shape[axis]
    if isinstance(size, int):
        most = -(-size // parts)
        sizes = editor.integers([most] * (parts - 1) + [size - most * (parts - 1)])
    else:
        length = editor.add("Gather", editor.add("Shape", source), editor.integers([axis]))
        full = editor.add("Div", editor.add("Add", length, editor.integers([parts - 1])), editor.integers([parts]))
        last = editor.add("Sub", length, editor.add("Mul", full, editor.integers([parts - 1])))
        sizes = editor.add("Concat", *[full] * (parts - 1), last, axis=0)
    node.resize_inputs(2)
    node.replace_input_with(1, sizes)


def _shape(editor: Editor, node: ir.Node) -> None:
    if attribute(node, "start", 0) or "end" in node.attributes:
        bounds = attribute(node, "start", 0), attribute(node, "end", np.iinfo(np.int64).max)
        whole = editor.add("Shape", node.inputs[0])
        editor.replace(node.outputs[0], editor.add("Slice", whole, *(editor.integers([bound]) for bound in bounds)))


def _is_not_empty(node: ir.Node) -> bool:
    """`allowzero` matters only to a tensor without elements."""
    shape = node.outputs[0].shape
    return not attribute(node, "allowzero", 0) or shape is None or 0 not in list(shape)


def _is_plain_norm(node: ir.Node) -> bool:
    statistics_are_read = any(value.uses() or value.is_graph_output() for value in node.outputs[1:])
    axis_is_known = attribute(node, "axis", -1) < 0 or operand(node, 0).shape is not None
    return (
        operand(node, 1).dtype in (ir.DataType.FLOAT, ir.DataType.DOUBLE) and axis_is_known and not statistics_are_read
    )


def _layer_norm(editor: Editor, node: ir.Node) -> None:
    """In the spelling that runtimes join into one kernel again."""
    source, axis = operand(node, 0), attribute(node, "axis", -1)
    axes = list(range(axis if axis < 0 else axis - len(source.shape or ()), 0))
    centred = editor.add("Sub", source, editor.add("ReduceMean", source, axes=axes))
    variance = editor.add("ReduceMean", editor.add("Pow", centred, _like(editor, 2, node.inputs[1])), axes=axes)
    padded = editor.add("Add", variance, _like(editor, attribute(node, "epsilon", 1e-5), node.inputs[1]))
    result = editor.add("Mul", editor.add("Div", centred, editor.add("Sqrt", padded)), node.inputs[1])
    bias = optional_input(node, 2)
    editor.replace(node.outputs[0], result if bias is None else editor.add("Add", result, bias))


def _hard_swish(editor: Editor, node: ir.Node) -> None:
    gate = editor.add("HardSigmoid", node.inputs[0], alpha=1 / 6, beta=0.5)
    editor.replace(node.outputs[0], editor.add("Mul", node.inputs[0], gate))


def _cast_like(editor: Editor, node: ir.Node) -> None:
    editor.replace(node.outputs[0], editor.add("Cast", node.inputs[0], to=int(operand(node, 1).dtype or 0)))


def _mish(editor: Editor, node: ir.Node) -> None:
    gate = editor.add("Tanh", editor.add("Softplus", node.inputs[0]))
    editor.replace(node.outputs[0], editor.add("Mul", node.inputs[0], gate))


def _like(editor: Editor, number: Any, value: ir.Value | None) -> ir.Value:
    assert value is not None and value.dtype is not None
    return editor.constant(number, dtype=value.dtype.numpy())


_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
OLDER_FORMS = {
    **{f"Reduce{kind}": OlderForm(18, _reduction, _axes_are_known) for kind in _REDUCTIONS},
    "Split": OlderForm(18, _split),
    "Mish": OlderForm(18, _mish),
    "LayerNormalization": OlderForm(17, _layer_norm, _is_plain_norm),
    "Shape": OlderForm(15, _shape),
    "CastLike": OlderForm(15, _cast_like, lambda node: operand(node, 1).dtype is not None),
    "HardSwish": OlderForm(14, _hard_swish),
    "Reshape": OlderForm(14, lambda editor, node: None, _is_not_empty),
}
