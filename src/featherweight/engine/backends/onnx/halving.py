"""Writes the layers that a recipe has in bf16 or fp16."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import Editor, array, is_constant, name_of, op, operand
from featherweight.engine.backends.onnx.weights import bias_of, weight_inputs
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.core.rounding import round_to_half

# They cannot overflow, so they follow a layer in fp16.
_HARMLESS = frozenset({"Relu", "MaxPool", "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze"})


def halve_layers(editor: Editor, recipe: Recipe) -> None:
    writer, biases = _HalfWriter(editor), set()
    for node in list(editor.model.graph.all_nodes()):
        mode = recipe.mode(node.name or "")
        if mode == "bf16":
            writer.store_as_bf16(node)
        elif mode == "fp16" or node in biases:
            biases |= {bias_of(node)[1]} - {node}
            writer.run_in_fp16(node, [0] if op(node) == "Gather" else range(len(node.inputs)))
        elif op(node) in _HARMLESS and len(node.outputs) == 1 and operand(node, 0) in writer.widened:
            writer.run_in_fp16(node, [0])


class _HalfWriter:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._constants: dict[tuple[ir.Value, str], ir.Value] = {}
        self.widened: dict[ir.Value, ir.Value] = {}
        """The float tensors that are casts, each with its fp16 source."""

    def store_as_bf16(self, node: ir.Node) -> None:
        """ONNX Runtime has no bf16 products on a CPU, so only the stored weights are narrow."""
        for index in weight_inputs(node):
            stored = self._constant(operand(node, index), "bf16")
            node.replace_input_with(index, self._editor.before(node).add("Cast", stored, to=ir.DataType.FLOAT))

    def run_in_fp16(self, node: ir.Node, inputs: Iterable[int]) -> None:
        """Casts that end up without a reader go as dead code."""
        editor = self._editor.before(node)
        for index in inputs:
            if (value := node.inputs[index]) is not None:
                narrow = self._constant(value, "fp16") if is_constant(value) else self.widened.get(value)
                node.replace_input_with(index, narrow or editor.add("Cast", value, to=ir.DataType.FLOAT16))
        result = node.outputs[0]
        self.widened[editor.after(node).interpose(result, "Cast", to=ir.DataType.FLOAT)] = result
        result.type = ir.TensorType(ir.DataType.FLOAT16)

    def _constant(self, value: ir.Value, mode: str) -> ir.Value:
        if (value, mode) not in self._constants:
            narrow = round_to_half(array(value), mode)
            self._constants[value, mode] = self._editor.constant(narrow, f"{name_of(value)}:{mode}")
        return self._constants[value, mode]
