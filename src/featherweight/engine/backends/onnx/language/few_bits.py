"""Writes a matrix's products and lookups with ONNX Runtime's operators for packed weights."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import Editor, attribute, op, operand, optional_input
from featherweight.engine.core.grouped import Grouped, in_groups, pack

GROUP_SIZES = 16, 32, 64, 128, 256
# The kernel is fast if it may round each group of its input to int8.
_INT8_INPUTS, _FLOAT_INPUTS = 4, 1
_NF4 = 1


def uses_of(matrix: ir.Value) -> list[ir.Node]:
    """Its products and lookups, or none if anything else reads it."""
    nodes = []
    for node, index in matrix.uses():
        if op(node) == "Transpose" and list(attribute(node, "perm", (1, 0))) == [1, 0]:
            if not (inner := uses_of(node.outputs[0])) or any(op(x) == "Gather" for x in inner):
                return []
            nodes += inner
        elif (op(node), index) in (("MatMul", 1), ("Gemm", 1), ("Gather", 0)) and _is_plain(node):
            nodes.append(node)
        else:
            return []
    return nodes


def _is_plain(node: ir.Node) -> bool:
    return all(attribute(node, name, x) == x for name, x in (("alpha", 1), ("beta", 1), ("transA", 0), ("axis", 0)))


class StoredMatrix:
    """Stored once, however many nodes read it. The runtime folds the casts and reshapes when it loads the file."""

    def __init__(self, editor: Editor, name: str, weights: Grouped, *, rounds_inputs: bool) -> None:
        self._editor, self._name, self._weights = editor, name, weights
        self._accuracy = _INT8_INPUTS if rounds_inputs else _FLOAT_INPUTS
        self._rows, self._width = weights.integers.shape
        scheme = weights.scheme
        offset = 2 ** (scheme.bits - 1) if scheme.signed else 0
        blocks = pack(in_groups(weights.integers.astype(np.int16) + offset, weights.group_size), scheme.bits)
        self._padded = blocks.shape[1] * weights.group_size
        scale, self._zero_point = weights.scale.astype(np.float16), None
        if scheme.normal_float:  # that operator takes flat arrays, and the first of a pair in the high bits
            blocks, scale = (blocks << 4 | blocks >> 4).ravel(), scale.ravel()
        elif not scheme.symmetric:
            zero_point = pack(weights.zero_point.astype(np.int16) + offset, scheme.bits)
            self._zero_point = editor.constant(zero_point, f"{name}.zero_point")
        self._blocks, self._scale = editor.constant(blocks, f"{name}.packed"), editor.constant(scale, f"{name}.scale")

    def replace(self, matrix: ir.Value) -> None:
        for node in uses_of(matrix):
            editor = self._editor.before(node)
            scale = editor.add("Cast", self._scale, to=ir.DataType.FLOAT)
            if op(node) == "Gather":
                result = self._lookup(operand(node, 1), scale)
            else:
                result = self._product(operand(node, 0), scale)
                if (bias := optional_input(node, 2)) is not None:
                    result = editor.add("Add", result, bias)
            editor.replace(node.outputs[0], result)

    def _product(self, inputs: ir.Value, scale: ir.Value) -> ir.Value:
        editor, scheme, name = self._editor, self._weights.scheme, self._editor.fresh(f"{self._name}.product")
        sizes = {"N": self._rows, "K": self._width, "block_size": self._weights.group_size}
        if not scheme.normal_float:
            operands = inputs, self._blocks, scale, self._zero_point
            settings = {"bits": scheme.bits, "accuracy_level": self._accuracy}
            return editor.add("com.microsoft.MatMulNBits", *operands, name=name, **sizes, **settings)
        if missing := self._padded - self._width:  # its groups would run on into the next row
            inputs = editor.add("Pad", inputs, editor.integers([0, missing]), None, editor.integers([-1]))
        sizes |= {"K": self._padded, "quant_type": _NF4}
        return editor.add("com.microsoft.MatMulBnb4", inputs, self._blocks, scale, name=name, **sizes)

    def _lookup(self, ids: ir.Value, scale: ir.Value) -> ir.Value:
        editor = self._editor
        table = editor.add("Reshape", self._blocks, editor.integers([self._rows, -1]))
        rows = editor.add(
            "com.microsoft.GatherBlockQuantized",
            *(table, ids, scale, self._zero_point),
            name=editor.fresh(f"{self._name}.lookup"),
            bits=self._weights.scheme.bits,
            block_size=self._weights.group_size,
            gather_axis=0,
            quantize_axis=1,
        )
        if self._padded == self._width:
            return rows
        return editor.add("Slice", rows, *(editor.integers([x]) for x in (0, self._width, -1)))
