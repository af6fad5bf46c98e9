"""Other ways to spell a Q/DQ model, for runtimes that want them. Each keeps its results."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from featherweight.engine.backends.onnx.edit import Editor, array, attribute, is_constant, name_of, op, operand


def _pair_weights(editor: Editor) -> None:
    """Stores weights in float, behind a QuantizeLinear that gives their integers back."""
    for node in list(editor.model.graph):
        if op(node) == "DequantizeLinear" and is_constant(node.inputs[0]):
            integers, scale, axis = array(node.inputs[0]), array(node.inputs[1]), attribute(node, "axis", 1)
            if integers.dtype == np.int8:
                steps = np.expand_dims(scale.ravel(), [other for other in range(integers.ndim) if other != axis])
                weights = editor.constant(integers * steps, f"{name_of(operand(node, 0))}:float", np.float32)
                pair = editor.before(node).add("QuantizeLinear", weights, *node.inputs[1:], axis=axis)
                node.replace_input_with(0, pair)


def _dedicate_pairs(editor: Editor) -> None:
    """Gives each reader of a tensor a QuantizeLinear of its own."""
    for node in list(editor.model.graph):
        if op(node) == "QuantizeLinear":
            settings = {name: item.value for name, item in node.attributes.items()}
            for reader in [x for x in node.outputs[0].consumers() if op(x) == "DequantizeLinear"][1:]:
                reader.replace_input_with(0, editor.before(reader).add("QuantizeLinear", *node.inputs, **settings))


FORMS: dict[str, Callable[[Editor], None]] = {
    "add_qdq_pair_to_weight": _pair_weights,
    "dedicated_qdq_pair": _dedicate_pairs,
}
