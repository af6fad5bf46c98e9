"""Tensors' ranks, which ONNX's inference loses after a loop or an unknown operator, and inside bodies."""

from __future__ import annotations

import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import (
    ELEMENTWISE,
    attribute,
    constant_shape,
    op,
    optional_input,
    subgraphs,
)

_RANK = "featherweight.rank"
_SAME_RANK = (
    "AveragePool BatchNormalization Concat DequantizeLinear GlobalAveragePool InstanceNormalization LayerNormalization "
    "LogSoftmax MaxPool Pad PRelu QuantizeLinear Resize ScatterElements Slice Softmax Split Tile Transpose "
    "com.microsoft.MatMulNBits"
)


_KEEP_RANK = frozenset(_SAME_RANK.split())


def rank_of(value: ir.Value | None) -> int | None:
    """As far as it is known without a run."""
    if value is None:
        return None
    return value.meta.get(_RANK) if value.shape is None else value.shape.rank()


def follow_ranks(graph: ir.Graph) -> None:
    for node in graph:
        for body in subgraphs(node):
            follow_ranks(body)
        if any(value.shape is None for value in node.outputs):
            for value, rank in zip(node.outputs, _ranks(node), strict=False):
                value.meta[_RANK] = rank


def _ranks(node: ir.Node) -> list[int | None]:
    given = [rank_of(value) for value in node.inputs if value is not None]
    known = [rank for rank in given if rank is not None] if None not in given else []
    second = constant_shape(optional_input(node, 1))
    match op(node):
        case "Transpose" if "perm" in node.attributes:
            return [len(attribute(node, "perm"))]
        case "Conv" | "ConvTranspose":
            return given[1:2]
        case "Gemm" | "Flatten":
            return [2]
        case "Reshape" if second:
            return [second[0]]
        case "Unsqueeze" | "Squeeze" if second and known:
            return [known[0] + (second[0] if op(node) == "Unsqueeze" else -second[0])]
        case "Gather" if known:
            return [sum(known) - 1]
        case "MatMul" if known:
            return [max(known) - (min(known) == 1)]
        case "If":
            pairs = zip(*(map(rank_of, body.outputs) for body in subgraphs(node)), strict=True)
            return [one if one == other else None for one, other in pairs]
        case "Loop" | "Scan":
            # A state keeps the rank that it starts with. What the passes give is stacked.
            body, is_loop = attribute(node, "body"), op(node) == "Loop"
            starts = node.inputs[2 * is_loop : len(node.inputs) - attribute(node, "num_scan_inputs", 0)]
            results = [rank_of(value) for value in body.outputs[is_loop:]]
            states = [rank if rank == rank_of(start) else None for start, rank in zip(starts, results, strict=False)]
            return states + [None if rank is None else rank + 1 for rank in results[len(starts) :]]
    if op(node) in _KEEP_RANK or (op(node).startswith("Reduce") and attribute(node, "keepdims", 1)):
        return given[:1] * len(node.outputs)
    return [max(known)] if op(node) in ELEMENTWISE and known else []
