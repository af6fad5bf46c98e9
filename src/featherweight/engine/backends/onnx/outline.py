"""Walks a model as it was parsed, and refuses one whose nesting or size would overwhelm every later step."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx

from featherweight.engine.core import limits


def check_extent(model: onnx.ModelProto, path: Path) -> None:
    """Counts the nodes that inlining would give without making them, since a few functions can stand for billions."""
    functions = {(x.domain, x.name, x.overload): x for x in model.functions}
    known: dict[tuple[tuple[str, str, str], int], int] = {}

    def count(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        limits.GRAPH_NESTING.check(depth, str(path))
        total = 0
        for node in nodes:
            total += 1 + sum(count(graph.node, depth + 1) for graph in _subgraphs(node))
            if (key := (node.domain, node.op_type, node.overload)) in functions:
                if (key, depth) not in known:
                    known[key, depth] = count(functions[key].node, depth + 1)
                total += known[key, depth]
        return total

    limits.GRAPH_NODES.check(count(model.graph.node, 0), str(path))


def stored_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Wherever a file can have one."""
    yield from _graph_tensors(model.graph)
    for function in model.functions:
        yield from _attribute_tensors((*function.attribute_proto, *(x for n in function.node for x in n.attribute)))


def _graph_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    yield from (part for sparse in graph.sparse_initializer for part in (sparse.values, sparse.indices))
    yield from _attribute_tensors(item for node in graph.node for item in node.attribute)


def _attribute_tensors(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.TensorProto]:
    for item in attributes:
        if item.type not in _PLAIN:
            yield from (item.t, *item.tensors)
            yield from (part for x in (item.sparse_tensor, *item.sparse_tensors) for part in (x.values, x.indices))
            yield from (tensor for graph in (item.g, *item.graphs) for tensor in _graph_tensors(graph))


def _subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for item in node.attribute:
        yield from (item.g,) if item.HasField("g") else item.graphs


_PLAIN = frozenset(getattr(onnx.AttributeProto, x) for x in ("INT", "INTS", "FLOAT", "FLOATS", "STRING", "STRINGS"))
