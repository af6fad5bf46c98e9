"""Finds, by data flow alone, the places from which a model can go on with fewer tokens."""

from __future__ import annotations

import math
from dataclasses import dataclass

import onnx_ir as ir

from featherweight.engine.backends.onnx.bundles import Site
from featherweight.engine.backends.onnx.edit import attribute, name_of, only_reader, op, operand, readers, scalar
from featherweight.engine.backends.onnx.rewrites.attention import Attention, find_attention
from featherweight.engine.backends.onnx.tracing import traced
from featherweight.engine.backends.onnx.weights import is_product
from featherweight.engine.core.graph import Merge

_POOLS = frozenset({"ReduceMean", "ReduceSum", "ReduceMax", "GlobalAveragePool", "GlobalMaxPool", "AveragePool"})
_PICKS = frozenset({"Gather", "GatherND", "GatherElements", "Slice"})


@dataclass(frozen=True)
class TokenSite:
    """The residual stream, just after an attention has been added to it."""

    reader: ir.Node
    attention: Attention
    stream: ir.Value
    later: tuple[ir.Node, ...]
    """The layers that work on its tokens."""
    reads_first: bool
    """Whether the model's output is read from the first token, and not pooled."""

    @property
    def name(self) -> str:
        return f"{self.reader.name}/tokens"

    def describe(self) -> Merge:
        reads = name_of(self.attention.query), name_of(self.attention.key)
        return Merge(self.name, name_of(self.reader), reads, tuple(map(name_of, self.later)))


def find_token_sites(graph: ir.Graph) -> list[TokenSite]:
    sites = []
    for attention in filter(treats_keys_alike, find_attention(graph)):
        reader = only_reader(attention.output)
        if reader is None or not is_product(reader) or (total := Site(reader, ()).residual) is None:
            continue
        stream = total.outputs[0]
        shapes = {(traced(value) or ())[:2] for value in (stream, attention.query, attention.key)}
        if len(shapes) == 1 and (found := _until_pooled(stream)) is not None and found[0]:
            sites.append(TokenSite(reader, attention, stream, *found))
    return sites


def treats_keys_alike(attention: Attention) -> bool:
    """A mask that differs by head is a bias by position, which merged tokens do not have."""
    return not attention.flat and math.prod((traced(attention.mask) or ())[-3:-2]) == 1


def picks_first_token(node: ir.Node) -> bool:
    shape = traced(node.inputs[0]) if op(node) in ("Gather", "Slice") else None
    if shape is None or len(shape) != 3 or scalar(node.inputs[1]) != 0:
        return False
    if op(node) == "Gather":
        return attribute(node, "axis", 0) in (1, -2)
    return len(node.inputs) > 3 and scalar(node.inputs[2]) == 1 and scalar(node.inputs[3]) in (1, -2)


def _until_pooled(stream: ir.Value) -> tuple[tuple[ir.Node, ...], bool] | None:
    """The layers on the way, and whether the first token is picked. None if any output has values for each token."""
    batch, _, width = traced(stream) or ()
    values, seen, layers, reads_first = [stream], set(), [], False
    for value in values:
        if value.is_graph_output():
            return None
        for node in (node for node in readers(value) if node not in seen):
            seen.add(node)
            if node.graph is not stream.graph:
                return None
            layers += [node] * is_product(node)
            reads_first |= picks_first_token(node)
            sizes = {batch * width, batch * (traced(value) or (0,))[-1]}
            joins = op(node) in _POOLS | _PICKS or (op(node) == "MatMul" and not is_product(node))
            if not (joins and _size(node.outputs[0]) in sizes - {_size(value)}) and not _mixes_for_one(node):
                values += node.outputs
    return tuple(layers), reads_first


def _mixes_for_one(node: ir.Node) -> bool:
    """The last product of an attention that has one query."""
    if op(node) != "MatMul" or op(operand(node, 0).producer()) not in ("Softmax", "Where"):
        return False
    return (traced(node.inputs[0]) or ())[2:-1] == (1,)


def _size(value: ir.Value) -> int:
    return math.prod(traced(value) or (0,))
