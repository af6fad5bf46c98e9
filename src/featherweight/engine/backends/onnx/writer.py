"""Writes a plan's integers into a model, in the patterns that ONNX Runtime turns into integer kernels."""

from __future__ import annotations

import hashlib
from pathlib import Path

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.activations import keep_apart_from_reader, quantize_activations
from featherweight.engine.backends.onnx.edit import (
    RUNTIME_DOMAIN,
    Editor,
    compact,
    name_of,
    op,
    operand,
    optional_input,
    remove_dead_code,
)
from featherweight.engine.backends.onnx.recurrence import spell_out_gru
from featherweight.engine.backends.onnx.weights import bias_of, from_matrix, is_stack, set_bias, weight_inputs
from featherweight.engine.core.placement import Placement
from featherweight.engine.core.plan import Plan, Quantizer
from featherweight.engine.core.rounding import make_room_for_bias
from featherweight.engine.core.signature import Arrays
from featherweight.engine.core.store import TensorStore

FLOAT = ir.DataType.FLOAT


def quantize_model(
    model: ir.Model, placement: Placement, plan: Plan, store: TensorStore, folder: Path | None = None
) -> None:
    """With the folder that holds the model's weights, the integers go there one layer at a time."""
    writer = _LayerWriter(Editor(model, folder))
    static_products = []
    for node in list(model.graph.all_nodes()):
        if node.name not in plan.weights:
            continue
        name = name_of(node)
        arrays, mode = store.get(plan.weights[name]), plan.recipe.mode(name)
        if "bias" in arrays:
            set_bias(writer.editor, node, arrays["bias"])
        writer.editor.before(node)
        if mode == "static":
            static_products += [bias_of(node)[1].outputs[0]] if op(node) == "MatMul" else []
            writer.static(node, arrays, plan.activations[placement.quantizer[name_of(operand(node, 0))]])
        elif mode == "dynamic":
            {"LSTM": writer.dynamic_lstm, "GRU": writer.dynamic_gru}.get(op(node), writer.dynamic)(node, arrays)
        else:
            (writer.embedding if op(node) == "Gather" else writer.weight_only)(node, arrays)
    quantize_activations(writer.editor, placement, plan.activations)
    for product in static_products:
        keep_apart_from_reader(writer.editor, product)
    remove_dead_code(model)


class _LayerWriter:
    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self._dynamic_inputs: dict[tuple[ir.Value, object], tuple[ir.Value, ...]] = {}
        self._shared: dict[tuple[object, ...], ir.Value] = {}

    def static(self, node: ir.Node, arrays: Arrays, source: Quantizer) -> None:
        integers, scale, bias = arrays["integers"], arrays["scale"], arrays.get("bias")
        if bias is not None:
            integers, scale = make_room_for_bias(integers, scale, bias, source.scale)
        scale = _per_channel(scale)
        weights = self._integers(node, from_matrix(node, integers)[0])
        if bias is not None:
            # With a float bias, the runtime joins a MatMul and its Add into a Gemm that it then runs in float.
            step = np.float32(source.scale) * scale
            whole = self._constant(node, "bias", np.rint(bias.astype(np.float64) / step).astype(np.int32))
            set_bias(self.editor, node, self._dequantized(node, whole, step, np.int32, axis=0))
        node.replace_input_with(1, self._dequantized(node, weights, scale, np.int8, axis=int(op(node) == "MatMul")))

    def dynamic(self, node: ir.Node, arrays: Arrays) -> None:
        integers, scale = from_matrix(node, arrays["integers"])[0], _per_channel(arrays["scale"])
        if is_stack(node) and scale.size > 1:
            scale = np.broadcast_to(arrays["scale"][..., 0], arrays["integers"].shape[:2])
            scale = scale.reshape(*integers.shape[:-2], 1, -1)
        product = self._dynamic_product(node, operand(node, 0), node.graph, integers, scale, name_of(node))
        self.editor.replace(node.outputs[0], product)

    def dynamic_gru(self, node: ir.Node, arrays: Arrays) -> None:
        weights, rows = from_matrix(node, arrays["integers"]), arrays["integers"].shape[:2]

        def multiply(source: ir.Value, way: int, part: int, gates: slice) -> ir.Value:
            scale = np.broadcast_to(arrays["scale"][..., -part], rows)[way, gates]
            graph, name = source.graph if part else node.graph, self.editor.fresh(name_of(node))
            return self._dynamic_product(node, source, graph, weights[part][way, gates].T, scale, name)

        spell_out_gru(self.editor, node, rows[1] // 3, multiply)

    def _dynamic_product(
        self, node: ir.Node, source: ir.Value, graph: object, integers: np.ndarray, scale: np.ndarray, name: str
    ) -> ir.Value:
        editor = self.editor
        if (key := (source, graph)) not in self._dynamic_inputs:
            self._dynamic_inputs[key] = tuple(editor.node("DynamicQuantizeLinear", source, outputs=3).outputs)
        source, source_scale, zero_point = self._dynamic_inputs[key]
        product = editor.add("MatMulInteger", source, self._integers(node, integers), zero_point, name=name)
        scales = editor.add("Mul", source_scale, self._constant(node, "scale", scale))
        return editor.add("Mul", editor.add("Cast", product, to=FLOAT), scales)

    def dynamic_lstm(self, node: ir.Node, arrays: Arrays) -> None:
        rows = arrays["integers"].shape[:2]
        zero = self._constant(node, "zero", np.zeros(rows, np.int8))
        # The input's weights come first and the state's last, and each may have scales of its own.
        scales = [self._constant(node, "scale", np.broadcast_to(arrays["scale"][..., end], rows)) for end in (0, -1)]
        weights = [self._integers(node, part.transpose(0, 2, 1)) for part in from_matrix(node, arrays["integers"])]
        others = (optional_input(node, index) for index in range(3, 8))
        inputs = node.inputs[0], *weights, *others, scales[0], zero, scales[1], zero
        settings = {name: item.value for name, item in node.attributes.items() if name != "layout"}
        operator = f"{RUNTIME_DOMAIN}.DynamicQuantizeLSTM"
        fused = self.editor.node(operator, *inputs, outputs=len(node.outputs), name=node.name, **settings)
        for old, new in zip(node.outputs, fused.outputs, strict=True):
            self.editor.replace(old, new)

    def weight_only(self, node: ir.Node, arrays: Arrays) -> None:
        """Cast and Mul, which the runtime folds when it loads the model. A DequantizeLinear would run on every call."""
        shape = arrays["integers"].shape
        parts = (from_matrix(node, np.broadcast_to(arrays[key], shape)) for key in ("integers", "scale", "zero_point"))
        for index, integers, scale, zero_point in zip(weight_inputs(node), *parts, strict=True):
            weights = self.editor.add("Cast", self._integers(node, integers), to=FLOAT)
            if zero_point.any():
                weights = self.editor.add("Sub", weights, self._spread(node, "zero", zero_point.astype(np.float32)))
            node.replace_input_with(index, self.editor.add("Mul", weights, self._spread(node, "scale", scale)))

    def embedding(self, node: ir.Node, arrays: Arrays) -> None:
        """Looks rows up in the integer table, so that the float one never exists."""
        editor, table = self.editor, arrays["integers"][0]

        def rows(label: str, per_row: np.ndarray) -> ir.Value:
            per_row = np.broadcast_to(per_row[0], (len(table), per_row.shape[-1])).astype(np.float32)
            distinct, index = _runs(per_row, axis=1)
            found = editor.add("Gather", self._constant(node, label, distinct), node.inputs[1])
            return found if distinct.shape[1] == 1 else editor.add("Gather", found, editor.integers(index), axis=-1)

        found = editor.add(
            "Cast", editor.add("Gather", self._integers(node, table), node.inputs[1], name=node.name), to=FLOAT
        )
        if arrays["zero_point"].any():
            found = editor.add("Sub", found, rows("zero", arrays["zero_point"]))
        editor.replace(node.outputs[0], editor.add("Mul", found, rows("scale", arrays["scale"])))

    def _spread(self, node: ir.Node, label: str, per_weight: np.ndarray) -> ir.Value:
        """Stores what a group of weights shares once."""
        values, indices = compact(per_weight), {}
        for axis in range(values.ndim):
            distinct, index = _runs(values, axis)
            if 2 * distinct.size <= values.size:
                values, indices[axis] = distinct, index
        spread = self._constant(node, label, values)
        for axis, index in indices.items():
            spread = self.editor.add("Gather", spread, self.editor.integers(index), axis=axis)
        return spread

    def _dequantized(self, node: ir.Node, integers: ir.Value, scale: np.ndarray, dtype: type, axis: int) -> ir.Value:
        grid = self._constant(node, "scale", scale), self._constant(node, "zero", np.zeros(scale.shape, dtype))
        return self.editor.add("DequantizeLinear", integers, *grid, axis=axis)

    def _integers(self, node: ir.Node, values: np.ndarray) -> ir.Value:
        """Layers that shared their weights still do, if they were rounded alike."""
        values = np.ascontiguousarray(values)
        key = op(node), values.shape, values.dtype, hashlib.sha256(values.data).digest()
        if key not in self._shared:
            self._shared[key] = self._constant(node, "int8", values)
        return self._shared[key]

    def _constant(self, node: ir.Node, label: str, values: np.ndarray) -> ir.Value:
        return self.editor.constant(values, f"{node.name}:{label}")


def _runs(values: np.ndarray, axis: int) -> tuple[np.ndarray, list[int]]:
    """The first slice of each run of equal ones along the axis, and each slice's run."""
    others = tuple(other for other in range(values.ndim) if other != axis)
    starts = np.append(True, np.diff(values, axis=axis).any(others))
    return values.compress(starts, axis), (np.cumsum(starts) - 1).tolist()


def _per_channel(scale: np.ndarray) -> np.ndarray:
    return scale.reshape(-1 if scale.size > 1 else ())
