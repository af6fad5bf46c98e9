"""Respells every product with constant weights as the one kind that has integer kernels: data times a matrix."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import (
    Editor,
    array,
    attribute,
    constant_shape,
    is_constant,
    name_of,
    op,
    operand,
    optional_input,
)
from featherweight.engine.backends.onnx.einsum import parse_contraction
from featherweight.engine.backends.onnx.ranks import follow_ranks, rank_of
from featherweight.engine.backends.onnx.weights import is_float_constant


def respell_products(editor: Editor) -> None:
    follow_ranks(editor.model.graph)
    speller = _Speller(editor)
    spellings = {"Gemm": speller.gemm, "MatMul": speller.matmul, "Einsum": speller.einsum}
    for node in list(editor.model.graph.all_nodes()):
        if op(node) in spellings and any(map(is_float_constant, node.inputs[:2])):
            editor.before(node)
            if not all(map(is_constant, node.inputs[:2])) and (result := spellings[op(node)](node)) is not None:
                editor.replace(node.outputs[0], result)
        elif op(node) in ("Conv", "ConvTranspose") and is_float_constant(node.inputs[1]):
            _add_variable_bias_afterwards(editor, node)
    follow_ranks(editor.model.graph)


class _Speller:
    """Each spelling gives the value that takes the place of the node's output, or None to leave the node."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._arranged: dict[tuple[ir.Value, object], ir.Value] = {}

    def gemm(self, node: ir.Node) -> ir.Value:
        """The runtime joins the MatMul and the Add again."""
        editor, alpha, beta = self._editor, attribute(node, "alpha", 1.0), attribute(node, "beta", 1.0)
        sides = [(operand(node, index), bool(attribute(node, f"trans{x}", 0))) for index, x in enumerate("AB")]
        if is_left := is_constant(node.inputs[0]):  # A B = (Bᵀ Aᵀ)ᵀ
            sides = [(value, not is_turned) for value, is_turned in reversed(sides)]
        (source, turns_source), (weights, turns) = sides
        if turns or alpha != 1:
            weights = self._weights(weights, (turns, alpha), lambda x: alpha * (x.T if turns else x))
        result = self._product(node, self._turned(source, 2) if turns_source else source, weights)
        bias = optional_input(node, 2) if beta else None
        if is_left:
            result = self._turned(result, 2)
        if bias is None:
            return result
        if not is_constant(bias):
            return editor.add("Add", result, editor.add("Mul", bias, editor.constant(beta, dtype=np.float32)))
        values = beta * array(bias)
        if not is_left and (values.ndim < 2 or len(values) == 1):
            values = np.broadcast_to(values.ravel(), (constant_shape(weights) or ())[1])
        return editor.add("Add", result, editor.constant(values, name_of(bias), np.float32))

    def matmul(self, node: ir.Node) -> ir.Value | None:
        editor, is_left = self._editor, is_constant(node.inputs[0])
        weights, source = operand(node, int(not is_left)), operand(node, int(is_left))
        shape, rank = constant_shape(weights) or (), rank_of(source)
        is_one_matrix = len(shape) > 2 and set(shape[:-2]) == {1} and (rank or 0) >= len(shape)
        if is_left and (rank is None or (rank == 1 and len(shape) > 2)):
            return None
        if not is_left and len(shape) > 1 and not is_one_matrix:
            return None

        def arrange(values: np.ndarray) -> np.ndarray:
            values = values.reshape(shape[-2:]) if is_one_matrix else values
            return values[:, None] if values.ndim == 1 else values.swapaxes(-1, -2) if is_left else values

        if is_left and rank and rank > 1:
            source = self._turned(source, rank)
        result = self._product(node, source, self._weights(weights, (is_left, is_one_matrix, "MatMul"), arrange))
        if len(shape) == 1:
            return editor.add("Squeeze", result, editor.integers([-1]))
        return self._turned(result, max(rank, len(shape))) if is_left and rank and rank > 1 else result

    def einsum(self, node: ir.Node) -> ir.Value | None:
        if (found := parse_contraction(node)) is None:
            return None
        editor, source = self._editor, self._permuted(found.source, found.source_order)
        if found.source_shape:
            source = editor.add("Reshape", source, editor.integers(found.source_shape))
        layout = found.weight_order, found.weight_shape
        weights = self._weights(found.weights, layout, lambda x: x.transpose(layout[0]).reshape(layout[1]))
        result = self._product(node, source, weights)
        if found.result_shape:
            result = editor.add("Reshape", result, editor.integers(found.result_shape))
        return self._permuted(result, found.result_order)

    def _product(self, old: ir.Node, source: ir.Value, weights: ir.Value) -> ir.Value:
        product = self._editor.node("MatMul", source, weights, name=old.name)
        product.meta.update(old.meta)
        return product.outputs[0]

    def _weights(self, value: ir.Value, how: object, arrange: Callable[[np.ndarray], np.ndarray]) -> ir.Value:
        """Layers that share weights, and read them alike, still do."""
        if (value, how) not in self._arranged:
            self._arranged[value, how] = self._editor.constant(arrange(array(value)), name_of(value), np.float32)
        return self._arranged[value, how]

    def _turned(self, value: ir.Value, rank: int) -> ir.Value:
        return self._permuted(value, (*range(rank - 2), rank - 1, rank - 2))

    def _permuted(self, value: ir.Value, order: tuple[int, ...]) -> ir.Value:
        return value if list(order) == sorted(order) else self._editor.add("Transpose", value, perm=list(order))


def _add_variable_bias_afterwards(editor: Editor, node: ir.Node) -> None:
    if (bias := optional_input(node, 2)) is None or is_constant(bias):
        return
    spatial = list(range(1, len(constant_shape(node.inputs[1]) or ()) - 1))
    editor.after(node).interpose(node.outputs[0], "Add", editor.add("Unsqueeze", bias, editor.integers(spatial)))
    node.resize_inputs(2)
