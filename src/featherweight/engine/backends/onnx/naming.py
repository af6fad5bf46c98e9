"""Gives layers and tensors the names by which plans, rules and reports know them."""

from __future__ import annotations

import ast
import re
from contextlib import suppress

import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import ORIGIN, Editor, is_constant, name_of, op, operand, optional_input
from featherweight.engine.backends.onnx.weights import LAYERS, weight_inputs


def rename_repeats(editor: Editor) -> None:
    """ONNX lets subgraphs reuse a name, but a plan finds a layer or a tensor by its name alone."""
    values: dict[ir.Value, None] = {}
    for graph in editor.model.graphs():
        made = (value for node in graph for value in node.outputs if value.name)
        values |= dict.fromkeys((*graph.inputs, *graph.initializers.values(), *made))
    for items in (list(editor.model.graph.all_nodes()), list(values)):
        seen = set()
        for item in items:
            if item.name in seen:
                item.name = editor.fresh(name_of(item))
            seen.add(item.name)
    # The runtime names new tensors after nodes, and looks for a clash only in the node's own graph.
    homes = {value.name: value.graph for value in values}
    for node in editor.model.graph.all_nodes():
        if homes.get(node.name, node.graph) is not node.graph:
            node.name = editor.fresh(name_of(node))


def name_layers(editor: Editor) -> None:
    """Swaps the numbered names of PyTorch's exporter for module paths, and drops its stack traces."""
    for node in editor.model.graph.all_nodes():
        places = (*weight_inputs(node), 0) if op(node) in LAYERS else ()
        if constants := [index for index in places if is_constant(optional_input(node, index))]:
            weights = name_of(operand(node, constants[0]))
            node.meta[ORIGIN] = op(node), node.name, weights
            module = weights.removesuffix(".weight") if weights.endswith(".weight") else ""
            with suppress(KeyError, IndexError, ValueError, SyntaxError):
                module = module or ast.literal_eval(node.metadata_props["pkg.torch.onnx.name_scopes"])[-2]
            if module and re.fullmatch(r"node_\w+", name_of(node)):
                node.name = editor.fresh(str(module))
        node.metadata_props.clear()
