"""Finds the image of a convolutional network whose outputs come from a pool over all of it, so that any size does."""

from __future__ import annotations

from dataclasses import dataclass, replace

import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import (
    ELEMENTWISE,
    attribute,
    is_constant,
    name_of,
    op,
    reduced_axes,
    subgraphs,
)
from featherweight.engine.backends.onnx.tracing import traced
from featherweight.engine.backends.onnx.weights import has_weights
from featherweight.engine.core.graph import Picture

_WINDOWS = frozenset({"Conv", "MaxPool", "AveragePool"})
_BY_CHANNEL = frozenset({"BatchNormalization", "InstanceNormalization", "LRN"})
_GLOBAL_POOLS, _REDUCTIONS = ("GlobalAveragePool", "GlobalMaxPool"), ("ReduceMean", "ReduceMax")


@dataclass(frozen=True)
class _Map:
    """A tensor that has a value for each part of the image."""

    axes: tuple[int, ...]
    stride: int
    """In the image's pixels."""


class _NeedsItsSize(Exception):
    pass


def find_picture(graph: ir.Graph) -> Picture | None:
    """At the first convolution, if all that follows works on any size and no output keeps a position."""
    first = next((node for node in graph if op(node) == "Conv" and has_weights(node)), None)
    if first is None or len(shape := traced(first.inputs[0]) or ()) != 4:
        return None
    maps: dict[ir.Value | None, _Map] = {}
    try:
        for node in graph:
            found = _after_window(node, _Map((2, 3), 1)) if node is first else _after(node, maps)
            maps |= dict.fromkeys(node.outputs, found) if found else {}
        spare = min((size - 1) * x.stride for value, x in maps.items() for size in _sizes(value, x.axes))
    except _NeedsItsSize:
        return None
    if any(output in maps for output in graph.outputs):
        return None
    stride = max(x.stride for x in maps.values())
    return Picture(f"{name_of(first)}/pixels", name_of(first), (shape[2], shape[3]), stride, spare)


def _after(node: ir.Node, maps: dict[ir.Value | None, _Map]) -> _Map | None:
    """What the node makes of the maps that it reads. None if it reads none, or pools them."""
    if any(x in maps for graph in subgraphs(node) for child in graph.all_nodes() for x in child.inputs):
        raise _NeedsItsSize
    if not (given := {maps[value] for value in node.inputs if value in maps}):
        return None
    found, kind, rank = given.pop(), op(node), len(traced(node.outputs[0]) or ())
    others = [value for value in node.inputs if value is not None and value not in maps]
    is_usual = found.axes == (2, 3) and node.inputs[0] in maps
    if given:
        raise _NeedsItsSize
    if kind in _WINDOWS and is_usual:
        return _after_window(node, found)
    if kind in _GLOBAL_POOLS and is_usual:
        return None
    if kind in _REDUCTIONS:
        axes = {axis % 4 for axis in reduced_axes(node)}
        if axes.issuperset(found.axes):
            return None
        if axes and axes.isdisjoint(found.axes) and rank == 4:
            return found
    elif kind == "Transpose" and (order := attribute(node, "perm")):
        return replace(found, axes=tuple(map(list(order).index, found.axes)))
    elif rank == 4 and _leaves_positions_alone(node, found, others):
        return found
    raise _NeedsItsSize


def _leaves_positions_alone(node: ir.Node, found: _Map, others: list[ir.Value]) -> bool:
    kind = op(node)
    if kind in ELEMENTWISE or kind == "PRelu":
        return all(_sizes(value, found.axes) == (1, 1) for value in others)
    if kind in ("Concat", "Split"):
        return attribute(node, "axis", 0) % 4 not in found.axes and (kind == "Split" or not others)
    if kind in ("MatMul", "LayerNormalization"):
        return 3 not in found.axes and attribute(node, "axis", -1) in (-1, 3) and is_constant(node.inputs[1])
    return (kind in _BY_CHANNEL and found.axes == (2, 3)) or (kind == "Pad" and all(map(is_constant, others)))


def _after_window(node: ir.Node, before: _Map) -> _Map:
    return replace(before, stride=before.stride * max(attribute(node, "strides", [1])))


def _sizes(value: ir.Value | None, axes: tuple[int, ...]) -> tuple[int, ...]:
    """As it broadcasts against an image."""
    if (shape := traced(value)) is None:
        raise _NeedsItsSize
    return tuple((1, 1, 1, 1, *shape)[axis - 4] for axis in axes)
