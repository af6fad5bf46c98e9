"""Replaces norms and activations that are spelled out in small operators with fewer that do the same."""

from __future__ import annotations

import math
from typing import TypeAlias

import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import (
    RUNTIME_DOMAIN,
    Editor,
    attribute,
    constant_shape,
    is_constant,
    op,
    operand,
    reduced_axes,
    scalar,
)
from featherweight.engine.backends.onnx.tracing import traced

# An operator with its operands, a number, or a name that stands for any one value.
Pattern: TypeAlias = "tuple[Pattern, ...] | float | str"

_CENTRED = ("Sub", "x", ("ReduceMean", "x"))
_DEVIATION = ("Sqrt", ("Add", ("ReduceMean", ("Pow", _CENTRED, 2.0)), "epsilon"))
_NORM = ("Add", ("Mul", ("Div", _CENTRED, _DEVIATION), "gain"), "shift")
_CUBIC = ("Add", "x", ("Mul", ("Pow", "x", 3.0), 0.044715))
_GELU_CURVES: tuple[tuple[str, Pattern], ...] = (
    ("Gelu", ("Erf", ("Div", "x", math.sqrt(2)))),
    ("Gelu", ("Erf", ("Mul", "x", math.sqrt(0.5)))),
    ("FastGelu", ("Tanh", ("Mul", _CUBIC, math.sqrt(2 / math.pi)))),
)
_GELUS = [
    (operator, ("Mul", ("Mul", first, second), third))
    for operator, curve in _GELU_CURVES
    for gate in [("Add", curve, 1.0)]
    for first, second, third in (("x", gate, 0.5), ("x", 0.5, gate), (gate, 0.5, "x"))
]
_RAMP = ("Clip", ("Add", "x", 3.0), 0.0, 6.0)
_HARD_SIGMOIDS: list[Pattern] = [("Div", _RAMP, 6.0), ("Mul", _RAMP, 1 / 6)]
_HARD_SWISHES: list[Pattern] = [("Div", ("Mul", "x", _RAMP), 6.0), ("Mul", ("Mul", "x", _RAMP), 1 / 6)]


def join_hard_sigmoids(editor: Editor) -> bool:
    """The runtime has no kernel for HardSwish, and would make the same two operators of it."""
    changed = False
    for node in list(editor.model.graph):
        for pattern in (*_HARD_SIGMOIDS, *_HARD_SWISHES, ("HardSwish", "x")):
            if (found := _match(pattern, node.outputs[0], {})) and found["x"].dtype in (None, ir.DataType.FLOAT):
                gate = editor.before(node).add("HardSigmoid", found["x"], alpha=1 / 6, beta=0.5)
                editor.replace(
                    node.outputs[0], gate if pattern in _HARD_SIGMOIDS else editor.add("Mul", found["x"], gate)
                )
                changed = True
                break
    return changed


def join_norms(editor: Editor) -> bool:
    if editor.opset < 17:
        return False
    changed = False
    for node in list(editor.model.graph):
        found = _match(_NORM, node.outputs[0], {})
        if found is None or (epsilon := scalar(found["epsilon"])) is None:
            continue
        channels = (traced(found["x"]) or ())[-1:]
        if constant_shape(found["gain"]) == constant_shape(found["shift"]) == channels:
            inputs = found["x"], found["gain"], found["shift"]
            editor.replace(node.outputs[0], editor.before(node).add("LayerNormalization", *inputs, epsilon=epsilon))
            changed = True
    return changed


def separate_residual_norms(editor: Editor) -> bool:
    """The runtime fuses an Add into the norm after it, even on CPUs where that is slower. It leaves a Sum alone."""
    norms = [node for node in editor.model.graph if op(node) == "LayerNormalization"]
    adds = [add for node in norms if (add := operand(node, 0).producer()) is not None and op(add) == "Add"]
    adds = [add for add in adds if not any(map(is_constant, add.inputs))]
    for add in adds:
        add.op_type = "Sum"
    return bool(adds)


def fuse_residual_norms(editor: Editor) -> bool:
    changed = False
    for node in list(editor.model.graph):
        add = operand(node, 0).producer() if op(node) == "LayerNormalization" and len(node.outputs) == 1 else None
        if (
            add is None
            or op(add) not in ("Add", "Sum")
            or len(add.inputs) != 2
            or attribute(node, "axis", -1) not in (-1, 2)
        ):
            continue
        total, shape = add.outputs[0], traced(add.outputs[0]) or ()
        if len(shape) != 3 or any(is_constant(value) or traced(value) != shape for value in add.inputs):
            continue
        if any(constant_shape(value) != shape[2:] for value in node.inputs[1:]):
            continue
        sum_is_read = len(total.consumers()) > 1 or total.is_graph_output()
        fused = editor.before(add).node(
            f"{RUNTIME_DOMAIN}.SkipLayerNormalization",
            *add.inputs,
            *node.inputs[1:],
            outputs=4 if sum_is_read else 1,
            epsilon=attribute(node, "epsilon", 1e-5),
        )
        editor.replace(node.outputs[0], fused.outputs[0])
        if sum_is_read:
            editor.replace(total, fused.outputs[3])
            fused.outputs[1].name = fused.outputs[2].name = ""
        changed = True
    return changed


def fuse_gelu(editor: Editor) -> bool:
    changed = False
    for node in list(editor.model.graph):
        for operator, pattern in _GELUS:
            if found := _match(pattern, node.outputs[0], {}):
                editor.replace(node.outputs[0], editor.before(node).add(f"{RUNTIME_DOMAIN}.{operator}", found["x"]))
                changed = True
                break
    return changed


def _match(pattern: Pattern, value: ir.Value, bound: dict[str, ir.Value]) -> dict[str, ir.Value] | None:
    if isinstance(pattern, str):
        return bound | {pattern: value} if bound.get(pattern, value) is value else None
    if isinstance(pattern, float | int):
        number = scalar(value)
        return bound if number is not None and math.isclose(number, pattern, rel_tol=1e-5) else None
    node = value.producer()
    if node is None or op(node) != pattern[0] or (op(node) == "ReduceMean" and not _reduces_last_axis(node)):
        return None
    if op(node) == "Clip" and len(node.inputs) < len(pattern) - 1:
        return None
    for inputs in (node.inputs, node.inputs[::-1]) if op(node) in ("Add", "Mul") else (node.inputs,):
        found: dict[str, ir.Value] | None = bound
        for part, tensor in zip(pattern[1:], inputs, strict=False):
            found = None if found is None or tensor is None else _match(part, tensor, found)
        if found is not None:
            return found
    return None


def _reduces_last_axis(node: ir.Node) -> bool:
    axes = reduced_axes(node)
    return axes in ([-1], [len(traced(node.inputs[0]) or ()) - 1]) and attribute(node, "keepdims", 1) == 1
