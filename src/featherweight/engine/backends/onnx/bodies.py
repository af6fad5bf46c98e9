"""Reads the tensors inside If, Loop and Scan, which ONNX lets no one outside them see.

Each body gets one more output, its log: a flat record of every tensor wanted, on every pass through the body.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import Editor, attribute, is_constant, name_of, op, operand, subgraphs
from featherweight.engine.backends.onnx.weights import is_product
from featherweight.engine.core.signature import Arrays

# The key, in the `meta` of a product in a body, of whether any calibration row got there.
REACHED = "featherweight.reached"
FLOAT = ir.DataType.FLOAT


class BodyLog:
    """Edits the model so that `outputs` hold those of the named tensors that are made inside bodies."""

    def __init__(self, model: ir.Model, tensors: Iterable[str]) -> None:
        inner = {value.name for body in model.graph.subgraphs() for value in _values(body)}
        self._numbers = {name: number for number, name in enumerate(x for x in dict.fromkeys(tensors) if x in inner)}
        self.outputs: list[ir.Value] = []
        if self._numbers:
            self._editor = Editor(model)
            self.outputs = self._logs_of_nodes(model.graph)

    def read(self, outputs: Arrays) -> Arrays:
        """With the tensors in the place of the logs. Passes are joined along the first axis; none leaves it empty."""
        outputs, names, passes = dict(outputs), list(self._numbers), defaultdict(list)
        for value in self.outputs:
            log = outputs.pop(name_of(value))
            while len(log):
                start = 2 + int(log[1])
                shape = log[2:start].astype(int).tolist()
                passes[int(log[0])].append(log[start : start + math.prod(shape)].reshape(shape))
                log = log[start + math.prod(shape) :]
        return outputs | {name: _joined(passes[number]) for number, name in enumerate(names)}

    def _logs_of_nodes(self, graph: ir.Graph) -> list[ir.Value]:
        logs = []
        for node in list(graph):
            found = {body: log for body in subgraphs(node) if (log := self._log_of_body(body)) is not None}
            if found:
                logs.append(_CARRIERS[op(node)](self._editor, node, found))
                logs[-1].type = ir.TensorType(FLOAT)
        return logs

    def _log_of_body(self, body: ir.Graph) -> ir.Value | None:
        wanted = [value for value in _values(body) if value.name in self._numbers]
        pieces = self._logs_of_nodes(body)
        editor = self._editor.at_end(body)
        for value in wanted:
            number, shape = editor.integers([self._numbers[name_of(value)]]), editor.add("Shape", value)
            header = editor.add("Concat", number, editor.add("Shape", shape), shape, axis=0)
            pieces += [editor.add("Cast", header, to=FLOAT), editor.add("Reshape", value, editor.integers([-1]))]
        return _typed(editor.add("Concat", *pieces, axis=0)) if pieces else None


def _out_of_if(editor: Editor, node: ir.Node, logs: dict[ir.Graph, ir.Value]) -> ir.Value:
    for body in subgraphs(node):
        body.outputs.append(logs.get(body) or _typed(editor.at_end(body).add("Identity", _nothing(editor))))
    return _new_output(editor, node)


def _out_of_loop(editor: Editor, node: ir.Node, logs: dict[ir.Graph, ir.Value]) -> ir.Value:
    """In a sequence, since the passes' logs can differ in length."""
    ((body, log),) = logs.items()
    carried, kind = len(body.inputs) - 2, ir.SequenceType(ir.TensorType(FLOAT))
    body.inputs.append(ir.Value(name=editor.fresh("log"), type=kind))
    body.outputs.insert(1 + carried, longer := editor.at_end(body).add("SequenceInsert", body.inputs[-1], log))
    longer.type = kind
    node.resize_inputs(3 + carried)
    node.replace_input_with(2 + carried, editor.before(node).add("SequenceConstruct", _nothing(editor)))
    _new_output(editor, node)
    for index in range(len(node.outputs) - 1, carried, -1):
        editor.replace(node.outputs[index - 1], node.outputs[index])
    node.outputs[carried].type, node.outputs[carried].shape = kind, None
    return editor.after(node).add("ConcatFromSequence", node.outputs[carried], axis=0)


def _out_of_scan(editor: Editor, node: ir.Node, logs: dict[ir.Graph, ir.Value]) -> ir.Value:
    ((body, log),) = logs.items()
    body.outputs.append(log)
    for name in ("scan_output_axes", "scan_output_directions"):
        if name in node.attributes:
            node.attributes[name] = ir.AttrInt64s(name, [*attribute(node, name), 0])
    return editor.after(node).add("Reshape", _new_output(editor, node), editor.integers([-1]))


_CARRIERS: dict[str, Callable[[Editor, ir.Node, dict[ir.Graph, ir.Value]], ir.Value]] = {
    "If": _out_of_if,
    "Loop": _out_of_loop,
    "Scan": _out_of_scan,
}


def _new_output(editor: Editor, node: ir.Node) -> ir.Value:
    node.resize_outputs(len(node.outputs) + 1)
    node.outputs[-1].name = editor.fresh("log")
    return node.outputs[-1]


def _nothing(editor: Editor) -> ir.Value:
    return editor.constant([], dtype=np.float32)


def _typed(log: ir.Value) -> ir.Value:
    log.type = ir.TensorType(FLOAT)
    return log


def _values(body: ir.Graph) -> list[ir.Value]:
    return [*body.inputs, *(value for node in body for value in node.outputs)]


def _joined(passes: Sequence[np.ndarray]) -> np.ndarray:
    """Shorter ones are padded with zeros, which every range holds anyway."""
    passes = [np.atleast_2d(found) for found in passes if found.size]
    if not passes:
        return np.zeros(0, np.float32)
    largest = np.max([found.shape[1:] for found in passes], axis=0)
    padding = ([(0, 0), *((0, more) for more in largest - found.shape[1:])] for found in passes)
    return np.concatenate([np.pad(x, pads) if np.any(pads) else x for x, pads in zip(passes, padding, strict=True)])


def watchable_products(graph: ir.Graph, *, in_scan: bool = False) -> list[ir.Node]:
    """Those in the graph's bodies whose tensors a log can carry out. A Scan needs one of fixed length."""
    found = []
    for node in graph:
        if op(node) in (("Scan",) if in_scan else _CARRIERS):
            for body in subgraphs(node):
                found += [x for x in body if is_product(x) and op(x) != "ConvTranspose"]
                found += watchable_products(body, in_scan=in_scan or op(node) == "Scan")
    return found


def mark_reached(model: ir.Model, stream: Callable[[list[str]], Iterable[Arrays]]) -> None:
    """Only a product that calibration gets to can have a range. `stream` gives the named tensors, batch by batch."""
    waiting = {name_of(node.outputs[0]): node for node in watchable_products(model.graph)}
    for node in waiting.values():
        node.meta[REACHED] = False
    for tensors in stream(list(waiting)):
        for name in [name for name in waiting if tensors[name].size]:
            waiting.pop(name).meta[REACHED] = True
        if not waiting:
            break


def hoist_carried_constants(editor: Editor) -> None:
    """TensorFlow's exporter passes a loop's weights in as state, which each pass hands on unchanged."""
    for node in list(editor.model.graph.all_nodes()):
        if op(node) not in ("Loop", "Scan"):
            continue
        body, first = attribute(node, "body"), 2 if op(node) == "Loop" else 0
        for index in range(first, len(node.inputs) - attribute(node, "num_scan_inputs", 0)):
            state, result = body.inputs[index], body.outputs[index - first // 2]
            while (copy := result.producer()) is not None and op(copy) == "Identity":
                result = operand(copy, 0)
            if result is state and is_constant(start := node.inputs[index]):
                for reader, place in list(state.uses()):
                    reader.replace_input_with(place, start)
                if not node.outputs[index - first].uses() and not node.outputs[index - first].is_graph_output():
                    _shrink_state(editor, node, index, index - first // 2, index - first)


def _shrink_state(editor: Editor, node: ir.Node, index: int, body_output: int, output: int) -> None:
    """An unread scalar takes the place of the weights, which the file would otherwise keep in float."""
    body = attribute(node, "body")
    node.replace_input_with(index, editor.constant(0, dtype=np.float32))
    body.outputs[body_output] = editor.at_end(body).add("Identity", body.inputs[index])
    for value in (body.inputs[index], body.outputs[body_output], node.outputs[output]):
        value.type, value.shape = ir.TensorType(FLOAT), ir.Shape([])
