"""The one rule for where activation quantizers go.

A static layer reads a quantized input. A static convolution also has a quantized output, since its integer kernel
has no other kind. Nodes on a path from there to the next static layer stay in integers if they can. Nothing else
is quantized, which keeps masks, softmax, norms and a transformer's residuals in float.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from featherweight.engine.core.graph import Graph, Node, Role


@dataclass(frozen=True)
class Placement:
    quantizer: dict[str, str]
    """For each quantized tensor, the tensor whose range it uses: itself, unless it only rearranges another."""
    integer_outputs: frozenset[str]
    """Tensors that exist only as integers, so that every reader gets them dequantized."""
    integer_nodes: frozenset[str]
    """Nodes that read their inputs quantized. Other readers of those inputs get them exact if they can."""


def place(graph: Graph, static_layers: Collection[str]) -> Placement:
    static = {node.name for node in graph.nodes if node.role is Role.LAYER and node.name in static_layers}
    convolutions = {name for name in static if graph.layers[name].kind == "conv"}
    links = _links(graph, static, convolutions)
    quantizer: dict[str, str] = {}
    outputs = set()
    for node in graph.nodes:
        if node.name in static or node.name in links:
            for tensor in node.inputs:
                quantizer.setdefault(tensor, tensor)
        if node.name in convolutions or node.name in links:
            output = _result(graph, node)
            quantizer[output] = quantizer[node.inputs[0]] if node.role is Role.SELECT else output
            outputs.add(output)
    return Placement(quantizer, frozenset(outputs), frozenset(static | links))


def _links(graph: Graph, static: set[str], convolutions: set[str]) -> set[str]:
    """The weightless nodes that both follow an integer output and lead to an integer input."""
    layer_inputs = {graph.layers[name].input for name in static}
    integers: set[str] = set()
    following = []
    for node in graph.nodes:
        if node.name in convolutions:
            integers.add(_result(graph, node))
        elif node.role in (Role.SELECT, Role.MIX):
            ready = all(tensor in integers or tensor in layer_inputs for tensor in node.inputs)
            if ready and not integers.isdisjoint(node.inputs):
                integers.add(_result(graph, node))
                following.append(node)
    links, wanted = set(), set(layer_inputs)
    for node in reversed(following):
        if (result := _result(graph, node)) in wanted and result not in graph.outputs:
            links.add(node.name)
            wanted.update(node.inputs)
    # A link whose source was dropped would only add a round trip.
    integers = {_result(graph, node) for node in graph.nodes if node.name in convolutions}
    for node in following:
        if node.name in links and not integers.isdisjoint(node.inputs):
            integers.add(_result(graph, node))
        else:
            links.discard(node.name)
    return links


def _result(graph: Graph, node: Node) -> str:
    """The node's output, or that of the clamp which alone reads it."""
    output = node.outputs[0]
    readers = graph.readers.get(output, [])
    alone = len(readers) == 1 and output not in graph.outputs
    return readers[0].outputs[0] if alone and readers[0].role is Role.CLAMP and node.role is not Role.SELECT else output
