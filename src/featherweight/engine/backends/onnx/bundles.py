"""Finds, by data flow alone, the heads, neurons and channels that can be cut out of a model."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import (
    ELEMENTWISE,
    RUNTIME_DOMAIN,
    attribute,
    constant_shape,
    is_constant,
    name_of,
    only_reader,
    op,
    operand,
    readers,
)
from featherweight.engine.backends.onnx.rewrites.attention import Attention, find_attention
from featherweight.engine.backends.onnx.tracing import traced
from featherweight.engine.backends.onnx.weights import bias_of, is_product, matrix_shape
from featherweight.engine.core.graph import Bundle

_CHANNELWISE = ELEMENTWISE | {"PRelu", *(f"{RUNTIME_DOMAIN}.{x}Gelu" for x in ("", "Fast", "Bias", "Quick"))}
_POOLS = frozenset({"MaxPool", "AveragePool", "GlobalAveragePool"})


@dataclass
class Stretch:
    """What computes some channels, from the layers that make them to their one reader."""

    makers: list[ir.Node] = field(default_factory=list)
    between: list[ir.Node] = field(default_factory=list)
    """Each keeps the channels apart."""
    part: ir.Value | None = None
    """If they start as one output of a Split: that output. The layer is then in the site's `joint`."""


@dataclass(frozen=True)
class Site:
    reader: ir.Node
    stretches: tuple[Stretch, ...]
    """One, or those of an attention's query, key and value."""
    attention: Attention | None = None
    joint: Stretch | None = None
    """What computes the query, the key and the value side by side, if one layer does."""

    @property
    def residual(self) -> ir.Node | None:
        """The sum that adds the reader's output to a tensor of the same shape."""
        output = bias_of(self.reader)[1].outputs[0]
        node = only_reader(output)
        if node is None or op(node) not in ("Add", "Sum") or len(set(node.inputs)) != 2:
            return None
        return node if all(not is_constant(x) and traced(x) == traced(output) for x in node.inputs) else None

    def describe(self) -> Bundle:
        makers = tuple(name_of(node) for x in ((self.joint,) if self.joint else self.stretches) for node in x.makers)
        result = (self.residual or bias_of(self.reader)[1]).outputs[0]
        ends = name_of(self.reader), makers, name_of(result), self.residual is not None
        if self.attention:
            return Bundle(*ends, "heads", self.attention.heads, self.attention.value_size)
        kind = "channels" if op(self.reader) == "Conv" else "neurons"
        return Bundle(*ends, kind, matrix_shape(self.stretches[0].makers[0])[1], 1)  # type: ignore[arg-type]


def find_sites(graph: ir.Graph) -> list[Site]:
    attentions = {found.output: found for found in find_attention(graph)}
    sites: list[Site] = []
    for node in graph:
        if not _is_dense(node) or only_reader(source := operand(node, 0)) is not node:
            continue
        if (attention := attentions.get(_unturned(source))) and op(node) == "MatMul":
            sites += filter(None, [_heads_site(node, attention)])
        elif (stretch := _stretch(source, op(node))) and stretch.part is None:
            sites.append(Site(node, (stretch,)))
    # A bundle's repair finds its reader's outputs in the next one's units, which a joint layer has three times.
    bundle_readers = {site.reader for site in sites}
    return [site for site in sites if not (site.joint and bundle_readers.intersection(site.joint.makers))]


def _heads_site(reader: ir.Node, attention: Attention) -> Site | None:
    ends = attention.query, attention.key, attention.value
    stretches = tuple(filter(None, [_stretch(end, "MatMul") for end in ends if only_reader(end)]))
    if not len(set(ends)) == len(stretches) == 3:
        return None
    parts = {stretch.part for stretch in stretches}
    if parts == {None}:
        return Site(reader, stretches, attention)
    split = None if (part := stretches[0].part) is None else part.producer()
    if split is None or parts != set(split.outputs) or any(stretch.makers for stretch in stretches):
        return None
    source = operand(split, 0)
    joint = _stretch(source, "MatMul") if len(source.consumers()) == 1 else None
    return Site(reader, stretches, attention, joint) if joint and joint.part is None else None


def _unturned(value: ir.Value) -> ir.Value:
    """A model that has its tokens first turns an attention's output."""
    node = value.producer()
    if node is not None and _turns_rows(node) and only_reader(operand(node, 0)) is node:
        return operand(node, 0)
    return value


def _turns_rows(node: ir.Node) -> bool:
    return op(node) == "Transpose" and list(attribute(node, "perm", ())) == [1, 0, 2]


def channel_axis(operator: str, rank: int) -> int:
    """Counted from the end, as broadcasting does."""
    return 1 - rank if operator == "Conv" else -1


def _is_dense(node: ir.Node) -> bool:
    return op(node) in ("MatMul", "Conv") and is_product(node) and attribute(node, "group", 1) == 1


def _stretch(end: ir.Value, operator: str) -> Stretch | None:
    shape = traced(end) or ()
    if not shape:
        return None
    axis, stretch, values = channel_axis(operator, len(shape)), Stretch(), [end]
    for value in values:
        node = value.producer()
        if node is None or value.is_graph_output() or (len(node.outputs) > 1 and op(node) != "Split"):
            return None
        if len(traced(value) or ()) != len(shape) or (traced(value) or ())[axis] != shape[axis]:
            return None
        if op(node) == operator and _is_dense(node):
            stretch.makers.append(node)
        elif op(node) == "Split" and attribute(node, "axis", 0) in (axis, axis + len(shape)) and stretch.part is None:
            stretch.part = value
        elif _keeps_channels_apart(node, operator, axis):
            stretch.between.append(node)
            values += [x for x in node.inputs if x is not None and not is_constant(x) and x not in values]
        else:
            return None
    # A Shape node on the way would hand the old width to whatever reads it.
    inside = set(stretch.between)
    is_closed = all(inside.issuperset(value.consumers()) for value in values[1:]) and len(readers(end)) == 1
    return stretch if is_closed else None


def _keeps_channels_apart(node: ir.Node, operator: str, axis: int) -> bool:
    if op(node) in _CHANNELWISE:
        shapes = [shape for value in node.inputs if (shape := constant_shape(value)) is not None]
        return all(math.prod(x) == 1 or (len(x) >= -axis and math.prod(x) == x[axis]) for x in shapes)
    if operator == "MatMul":
        selects = op(node) == "Gather" and attribute(node, "axis", 0) == -2 and is_constant(node.inputs[1])
        return selects or _turns_rows(node)
    is_depthwise = op(node) == "Conv" and is_product(node) and matrix_shape(node)[1] == 1
    return op(node) in _POOLS or (is_depthwise and (constant_shape(node.inputs[1]) or ())[1] == 1)
