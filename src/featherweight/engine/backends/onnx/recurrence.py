"""Spells a GRU out as a Scan over its steps. The operator has no integer kernel, but its products do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import Editor, array, attribute, is_constant, operand, optional_input

FLOAT = ir.DataType.FLOAT
# A step of a Scan costs more than the integers of a narrower state save.
NARROWEST_STATE = 384

# Multiplies a tensor by some rows of one direction's weights: those for the input (0), or those for the state (1).
Multiply = Callable[[ir.Value, int, int, slice], ir.Value]


def gru_restriction(node: ir.Node, width: int) -> str | None:
    bias, activations = optional_input(node, 3), [name.lower() for name in attribute(node, "activations", ())]
    is_usual = activations == ["sigmoid", "tanh"] * (len(activations) // 2) and "clip" not in node.attributes
    if not is_usual or attribute(node, "layout", 0) or optional_input(node, 4) or (bias and not is_constant(bias)):
        return "only a GRU with the usual gates, a constant bias and no sequence lengths has an integer form"
    return f"a GRU of under {NARROWEST_STATE} units is slower in integers" if width < NARROWEST_STATE else None


def spell_out_gru(editor: Editor, node: ir.Node, width: int, multiply: Multiply) -> None:
    backwards = {"forward": [0], "reverse": [1], "bidirectional": [0, 1]}[attribute(node, "direction", "forward")]
    scans = [_scan(editor, node, width, multiply, way, is_reversed) for way, is_reversed in enumerate(backwards)]
    for result, (part, axis) in zip(node.outputs, ((1, 1), (0, 0)), strict=False):
        parts = [editor.add("Unsqueeze", scan.outputs[part], editor.integers([axis])) for scan in scans]
        editor.replace(result, editor.add("Concat", *parts, axis=axis))


def _scan(editor: Editor, node: ir.Node, width: int, multiply: Multiply, way: int, is_reversed: int) -> ir.Node:
    """Its outputs are the last state and every state."""
    given, first = optional_input(node, 3), optional_input(node, 5)
    bias, state_bias = np.zeros((2, 3 * width)) if given is None else array(given)[way].reshape(2, -1)
    gates, candidate, everything = slice(2 * width), slice(2 * width, None), slice(None)
    resets_last = attribute(node, "linear_before_reset", 0)
    bias = bias + np.where(np.arange(3 * width) < 2 * width, state_bias, 0 if resets_last else state_bias)
    source = operand(node, 0)
    inputs = editor.add("Add", multiply(source, way, 0, everything), editor.constant(bias, "bias", np.float32))
    sizes = editor.integers([2 * width, width])
    scanned = editor.node("Split", inputs, sizes, axis=-1, outputs=2).outputs
    if first is None:
        rows = editor.add("Gather", editor.add("Shape", source), editor.integers([1]))
        first = editor.add("ConstantOfShape", editor.add("Concat", rows, editor.integers([width]), axis=0))
    else:
        first = editor.add("Gather", first, editor.integers(way))

    state, for_gates, for_candidate = (ir.val(editor.fresh(x), FLOAT) for x in ("state", "gates", "candidate"))
    body = ir.Graph([state, for_gates, for_candidate], [], nodes=[], name=editor.fresh(f"{node.name}.step"))
    editor.at_end(body)
    opened = editor.add("Sigmoid", editor.add("Add", for_gates, multiply(state, way, 1, gates)))
    update, reset = editor.node("Split", opened, editor.integers([width, width]), axis=-1, outputs=2).outputs
    if resets_last:
        offset = editor.constant(state_bias[candidate], "bias", np.float32)
        recalled = editor.add("Mul", reset, editor.add("Add", multiply(state, way, 1, candidate), offset))
    else:
        recalled = multiply(editor.add("Mul", reset, state), way, 1, candidate)
    proposed = editor.add("Tanh", editor.add("Add", for_candidate, recalled))
    result = editor.add("Add", proposed, editor.add("Mul", update, editor.add("Sub", state, proposed)))
    body.outputs.extend([result, editor.add("Identity", result)])
    for value in body.outputs:
        value.type = ir.TensorType(FLOAT)
    order: dict[str, Any] = {"scan_input_directions": [is_reversed] * 2, "scan_output_directions": [is_reversed]}
    return editor.before(node).node("Scan", first, *scanned, outputs=2, body=body, num_scan_inputs=2, **order)
