"""Quantizes a model that another framework exported with markers, keeping the integers and ranges that it trained.

A marker is a node that passes its input on and carries a name. A `Quantizer` marks a tensor that exists only as
integers, and a `Layer` marks a layer's input. Names of nodes and weights would not survive an exporter; these do.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import IdentityEliminationPass

from featherweight.engine.backends.onnx.edit import (
    Editor,
    array,
    attribute,
    name_of,
    op,
    operand,
    readers,
    remove_dead_code,
)
from featherweight.engine.backends.onnx.normalize import normalize
from featherweight.engine.backends.onnx.weights import bias_of, has_weights, matrix_shape, to_matrix
from featherweight.engine.backends.onnx.writer import quantize_model
from featherweight.engine.core.graph import Mode
from featherweight.engine.core.placement import Placement
from featherweight.engine.core.plan import Plan, Quantizer
from featherweight.engine.core.recipe import LayerChoice, Recipe
from featherweight.engine.core.scheme import SMALLEST_SCALE
from featherweight.engine.core.signature import Arrays
from featherweight.engine.core.store import TensorStore
from featherweight.engine.core.target import Target

DOMAIN, QUANTIZER, LAYER = "featherweight", "Quantizer", "Layer"

_KERNELS: dict[str, tuple[Mode, ...]] = {"MatMul": ("static", "dynamic"), "Conv": ("static",), "LSTM": ("dynamic",)}
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class MarkedLayer:
    name: str
    mode: Mode
    arrays: Arrays
    """Its `integers`, `scale` and `zero_point`. The export has their real values as its weights."""


def quantize_marked(
    exported: ir.Model,
    layers: Mapping[str, Sequence[MarkedLayer | None]],
    quantizers: Mapping[str, Quantizer],
    target: Target,
    scratch: Path,
) -> tuple[ir.Model, list[str]]:
    """Also returns the layers that it had to leave in float. A marker has several layers if they are stacked."""
    model, store = normalize(exported, scratch), TensorStore(scratch / "tensors")
    editor = Editor(model)
    found: dict[ir.Node, MarkedLayer] = {}
    missed = []
    for marker in _markers(model, LAYER):
        node: ir.Node | None = marker
        for layer in layers[attribute(marker, "name")]:
            node = node and _next_layer(node)
            if node and layer and (arrays := _as_folded(node, layer.arrays)):
                found[node] = MarkedLayer(layer.name, layer.mode, arrays)
            elif layer:
                missed.append(layer.name)
        _bypass(marker)
    owners = _mark_tensors(editor)
    weights, choices = {}, {}
    for node, layer in found.items():
        node.name = editor.fresh(layer.name) if node.name != layer.name else node.name
        has_kernel = layer.mode in _KERNELS.get(op(node), ())
        has_kernel = has_kernel and (layer.mode != "static" or operand(node, 0).name in owners)
        choices[name_of(node)] = LayerChoice(layer.mode if has_kernel else "weight_only")
        weights[name_of(node)] = store.put(layer.arrays)
    static = frozenset(name for name, choice in choices.items() if choice.mode == "static")
    activations = {
        name: quantizers[name].with_sign(target.signed_activations) for name in dict.fromkeys(owners.values())
    }
    plan = Plan("", target.name, Recipe(layers=choices), (), weights, activations)
    quantize_model(model, Placement(owners, frozenset(owners), static), plan, store)
    IdentityEliminationPass()(model)
    remove_dead_code(model)
    model.opset_imports.pop(DOMAIN, None)
    return model, missed


def _markers(model: ir.Model, kind: str) -> list[ir.Node]:
    return [node for node in model.graph.all_nodes() if op(node) == f"{DOMAIN}.{kind}"]


def _bypass(marker: ir.Node, source: ir.Value | None = None) -> None:
    marker.outputs[0].replace_all_uses_with(source or operand(marker, 0))
    assert marker.graph is not None
    marker.graph.remove(marker, safe=True)


def _next_layer(start: ir.Node) -> ir.Node | None:
    waiting = readers(start.outputs[0])
    for node in waiting:
        if has_weights(node):
            return node
        if node.domain != DOMAIN and op(node) not in ("MatMul", "Gemm", "Conv"):
            waiting += [reader for reader in readers(node.outputs[0]) if reader not in waiting]
    return None


def _as_folded(node: ir.Node, arrays: Arrays) -> Arrays | None:
    """The same integers, with scales that include whatever was folded into the node, such as a BatchNorm."""
    integers, scale, zero_point = (arrays[key] for key in ("integers", "scale", "zero_point"))
    if matrix_shape(node) != integers.shape:
        return None
    folded, trained = to_matrix(node), (integers.astype(np.float32) - zero_point) * scale
    factor = np.ones((1, 1, 1))
    if not np.array_equal(folded, trained):
        power = np.square(trained, dtype=np.float64).sum(-1, keepdims=True)
        factor = np.multiply(folded, trained, dtype=np.float64).sum(-1, keepdims=True) / np.maximum(power, 1e-300)
        if (np.abs(folded - factor * trained).max(-1) > _TOLERANCE * np.abs(folded).max(-1)).any():
            return None
        if not zero_point.any():  # integer kernels want positive scales
            integers, factor = (integers * np.sign(factor)).astype(integers.dtype), np.abs(factor)
    scale = scale * factor
    scale = np.where(np.abs(scale) < SMALLEST_SCALE, SMALLEST_SCALE, scale).astype(np.float32)
    bias = bias_of(node)[0]
    result = {"integers": integers, "scale": scale, "zero_point": zero_point}
    return result if bias is None else result | {"bias": array(bias)}


def _mark_tensors(editor: Editor) -> dict[str, str]:
    """Takes the quantizers' markers out, and gives the quantizer of each tensor that had one."""
    kept: dict[tuple[ir.Value, str], ir.Node] = {}
    for marker in _markers(editor.model, QUANTIZER):
        source, name = operand(marker, 0), attribute(marker, "name")
        # The runtime would merge two quantizers that touch into one that is neither.
        if op(source.producer()) == op(marker) or (source, name) in kept:
            earlier = kept[source, name].outputs[0] if (source, name) in kept else source
            if marker.outputs[0].is_graph_output():
                editor.replace(marker.outputs[0], editor.before(marker).add("Identity", earlier))
            _bypass(marker, earlier)
        else:
            kept[source, name] = marker
    owners = {}
    for (source, name), marker in kept.items():
        if len(readers(source)) == 1 and not source.is_graph_output() and not marker.outputs[0].is_graph_output():
            owners[name_of(source)] = name
            _bypass(marker)
        else:
            marker.domain, marker.op_type = "", "Identity"
            marker.attributes.clear()
            owners[name_of(marker.outputs[0])] = name
    return owners
