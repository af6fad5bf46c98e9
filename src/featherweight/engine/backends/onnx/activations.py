"""Puts a plan's quantizers on the tensors between layers, and keeps the runtime's optimizer from spoiling them."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.describe import is_float_only_pool
from featherweight.engine.backends.onnx.edit import Editor, only_reader, op
from featherweight.engine.backends.onnx.tracing import LAYOUT
from featherweight.engine.core.placement import Placement
from featherweight.engine.core.plan import Quantizer

_MOVES = LAYOUT | {"MaxPool", "Slice"}


def quantize_activations(editor: Editor, placement: Placement, quantizers: dict[str, Quantizer]) -> None:
    made = (value for node in editor.model.graph.all_nodes() for value in node.outputs)
    values = {value.name: value for value in (*made, *(x for graph in editor.model.graphs() for x in graph.inputs))}
    grids = {
        name: (
            editor.constant(quantizer.scale, f"{name}:scale", np.float32),
            editor.constant(quantizer.zero_point, f"{name}:zero", np.int8 if quantizer.signed else np.uint8),
        )
        for name, quantizer in quantizers.items()
    }
    for name, owner in placement.quantizer.items():
        value, grid, everyone = values[name], grids[owner], name in placement.integer_outputs
        uses = [use for use in value.uses() if everyone or use.node.name in placement.integer_nodes]
        assert value.graph is not None
        editor.after(producer) if (producer := value.producer()) else editor.at_start(value.graph)
        quantize = editor.node("QuantizeLinear", value, *grid)
        integers = quantize.outputs[0]
        for node, index in uses:
            if op(node) in ("Shape", "Size"):
                node.replace_input_with(index, integers)
                continue
            restored = editor.before(node).add("DequantizeLinear", integers, *grid)
            # The runtime would round the float weights of a layer between two quantizers, badly and unasked.
            # It would likewise move any pool there to the integer kernel.
            is_layer = op(node) in ("Conv", "ConvTranspose", "MatMul")
            is_misread = is_layer or is_float_only_pool(node) or _passes_into_a_body(node)
            if node.name not in placement.integer_nodes and is_misread:
                restored = editor.barrier(restored)
            node.replace_input_with(index, restored)
        if everyone and value.is_graph_output():
            editor.replace(value, editor.after(quantize).add("DequantizeLinear", integers, *grid))
            quantize.replace_input_with(0, value)


def _passes_into_a_body(start: ir.Node) -> bool:
    """The runtime carries a quantizer on through nodes that only move values, and aborts if a body reads the result."""
    return any(node.graph is not start.graph for node in _past_moves(start))


def _past_moves(start: ir.Node) -> list[ir.Node]:
    """The node, and those that read what it reads through nodes that only move values."""
    found = [start]
    for node in found:
        if op(node) in _MOVES:
            found += [use.node for use in node.outputs[0].uses() if use.idx == 0 or use.node.graph is not node.graph]
    return found


def keep_apart_from_reader(editor: Editor, product: ir.Value) -> None:
    """The runtime runs a product in float if it can join it to a ReLU that no quantizer follows, or to a sum.

    It does so too if a quantizer is only one of its readers.
    """
    if product.is_graph_output() or len(product.uses()) > 1:
        for node in product.consumers():
            if "QuantizeLinear" in map(op, _past_moves(node)):
                node.replace_input_with(0, editor.before(node).barrier(product))
    if (reader := only_reader(product)) is None:
        return
    # It moves a Transpose out of the way first.
    is_matrix = product.shape is None or product.shape.rank() == 2
    joins_sum = op(reader) in ("Add", "Transpose") and op(product.producer()) == "MatMul" and is_matrix
    joins_relu = op(reader) == "Relu" and op(only_reader(reader.outputs[0])) != "QuantizeLinear"
    if joins_sum or joins_relu or op(reader) == "Clip":
        reader.replace_input_with(reader.inputs.index(product), editor.before(reader).barrier(product))
