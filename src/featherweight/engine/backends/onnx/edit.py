"""Small verbs for reading and editing an onnx-ir graph."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

RUNTIME_DOMAIN = "com.microsoft"
# The key, in a layer's `meta`, of its operator, its name and its weights' name in the user's model.
ORIGIN = "featherweight.origin"
# An editor holds this many bytes of new constants. Past that, each large one goes to disk.
_HELD_BYTES, _LARGE_BYTES = 256_000_000, 100_000
_ELEMENTWISE = (
    "Abs Add Cast Clip Div Elu Erf Exp Gelu HardSigmoid HardSwish Identity LeakyRelu Log Max Min "
    "Mish Mul Neg Pow Reciprocal Relu Sigmoid Softplus Sqrt Sub Tanh Where"
)
ELEMENTWISE = frozenset(_ELEMENTWISE.split())


def op(node: ir.Node | None) -> str:
    """The operator's name, with its domain in front unless that is the standard one."""
    if node is None:
        return ""
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def is_custom(node: ir.Node) -> bool:
    return node.domain not in ("", "ai.onnx", "ai.onnx.ml", RUNTIME_DOMAIN)


def name_of(item: ir.Node | ir.Value) -> str:
    assert item.name, "normalization names everything"
    return item.name


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def optional_input(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def operand(node: ir.Node, index: int) -> ir.Value:
    value = node.inputs[index]
    assert value is not None
    return value


def is_constant(value: ir.Value | None) -> bool:
    """An input's default value is not: the caller may give another."""
    return value is not None and value.const_value is not None and not value.is_graph_input()


def constant_shape(value: ir.Value | None) -> tuple[int, ...] | None:
    tensor = value.const_value if value is not None and is_constant(value) else None
    return None if tensor is None else tuple(tensor.shape.numpy())


def array(value: ir.Value | None) -> np.ndarray:
    """A constant's values."""
    assert value is not None and value.const_value is not None
    tensor = value.const_value
    if isinstance(tensor, ir.ExternalTensor) and tensor.dtype.bitwidth >= 8:
        # A memory map would stay resident once read.
        flat = np.fromfile(tensor.path, tensor.dtype.numpy(), tensor.size, offset=tensor.offset or 0)
        return flat.reshape(tensor.shape.numpy())
    return tensor.numpy()


def scalar(value: ir.Value | None) -> float | None:
    shape = constant_shape(value)
    return array(value).item() if shape is not None and np.prod(shape) == 1 else None


def compact(values: np.ndarray) -> np.ndarray:
    """The smallest array that broadcasts to the same."""
    for axis in reversed(range(values.ndim)):
        if (values == (first := values.take([0], axis))).all():
            values = first
    return values


def reduced_axes(node: ir.Node) -> list[int]:
    """Of a reduction, which has them as an attribute or, from opset 18, as an input. Empty if unknown."""
    return array(node.inputs[1]).tolist() if is_constant(optional_input(node, 1)) else list(attribute(node, "axes", ()))


def readers(value: ir.Value) -> list[ir.Node]:
    """The nodes that depend on the values, and not only on the shape."""
    return [node for node in value.consumers() if op(node) not in ("Shape", "Size")]


def only_reader(value: ir.Value) -> ir.Node | None:
    nodes = readers(value)
    return nodes[0] if len(nodes) == 1 and not value.is_graph_output() and nodes[0].graph is value.graph else None


def split_constant(node: ir.Node) -> tuple[ir.Value, ir.Value] | None:
    """The variable and the constant operand of a binary node that has one of each."""
    if len(node.inputs) != 2 or is_constant(node.inputs[0]) == is_constant(node.inputs[1]):
        return None
    first, second = operand(node, 0), operand(node, 1)
    return (first, second) if is_constant(second) else (second, first)


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    for item in node.attributes.values():
        if item.type == ir.AttributeType.GRAPH:
            yield item.as_graph()
        elif item.type == ir.AttributeType.GRAPHS:
            yield from item.as_graphs()


def remove_dead_code(model: ir.Model) -> None:
    RemoveUnusedNodesPass()(model)


class Editor:
    """Adds nodes and constants under fresh names. New nodes go where `before`, `after` or `at_end` last said."""

    def __init__(self, model: ir.Model, folder: Path | None = None) -> None:
        """With the folder that holds the model's weights, a large model's new constants go to a file there."""
        self.model, self._added = model, 0
        self._file = folder and folder / f"{uuid.uuid4().hex}.weights"
        self.opset = model.opset_imports.get("", 0)
        self._place: Callable[[ir.Node], None] = model.graph.append
        self._taken = {node.name for node in model.graph.all_nodes()}
        for graph in model.graphs():
            self._taken.update(graph.initializers, (value.name for value in graph.inputs))
            self._taken.update(value.name for node in graph for value in node.outputs)
        self._counts: dict[str, int] = {}

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._counts[wanted] = self._counts.get(wanted, 1) + 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._taken.add(name)
        return name

    def before(self, node: ir.Node) -> Editor:
        self._place = node.prepend
        return self

    def after(self, node: ir.Node) -> Editor:
        def place(new: ir.Node) -> None:
            node.append(new)
            self.after(new)

        self._place = place
        return self

    def at_start(self, graph: ir.Graph) -> Editor:
        return self.before(graph[0]) if len(graph) else self.at_end(graph)

    def at_end(self, graph: ir.Graph) -> Editor:
        self._place = graph.append
        return self

    def tensor(self, values: np.ndarray, name: str) -> ir.TensorProtocol:
        tensor = ir.tensor(values, name=name)
        self._added += values.nbytes
        if (
            self._file is None
            or self._added < _HELD_BYTES
            or values.nbytes < _LARGE_BYTES
            or values.dtype.kind in "OSU"
        ):
            return tensor
        with self._file.open("ab") as file:
            file.write(bytes(-file.tell() % 64))
            offset = file.tell()
            file.write(tensor.tobytes() if tensor.dtype.bitwidth < 8 else values.reshape(-1).view(np.uint8).data)
        place = self._file.name, offset, tensor.nbytes
        return ir.ExternalTensor(
            *place, tensor.dtype, shape=ir.Shape(values.shape), name=name, base_dir=self._file.parent
        )

    def constant(self, values: Any, name: str = "constant", dtype: Any = None) -> ir.Value:
        name = self.fresh(name)
        tensor = self.tensor(np.asarray(values, dtype, order="C"), name)
        value = ir.val(name, tensor.dtype, tensor.shape.numpy(), const_value=tensor)
        self.model.graph.register_initializer(value)
        return value

    def integers(self, values: int | Sequence[int]) -> ir.Value:
        return self.constant(values, "indices", np.int64)

    def node(
        self, operator: str, *inputs: ir.Value | None, outputs: int = 1, name: str | None = None, **attributes: Any
    ) -> ir.Node:
        domain, _, op_type = operator.rpartition(".")
        if domain:
            self.model.opset_imports.setdefault(domain, 1)
        node = ir.node(
            op_type, inputs, attributes, domain=domain, num_outputs=outputs, name=name or self.fresh(op_type)
        )
        for value in node.outputs:
            value.name = self.fresh(f"{node.name}.out")
        self._place(node)
        return node

    def add(self, operator: str, *inputs: ir.Value | None, name: str | None = None, **attributes: Any) -> ir.Value:
        return self.node(operator, *inputs, name=name, **attributes).outputs[0]

    def barrier(self, value: ir.Value) -> ir.Value:
        """A copy that the runtime's optimizer does not see through, as it does an Identity."""
        return self.add("Sum", value)

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """Puts a value that was just made in the place of another, under its name."""
        name, old.name = old.name, self.fresh("replaced")
        new.name, new.type, new.shape = name, old.type, old.shape
        new.doc_string = old.doc_string
        new.meta.update(old.meta)
        new.metadata_props.update(old.metadata_props)
        old.replace_all_uses_with(new, replace_graph_outputs=True)

    def interpose(self, value: ir.Value, operator: str, *others: ir.Value, **attributes: Any) -> ir.Value:
        """Passes the value through a new node, whose result takes its name and its readers."""
        node = self.node(operator, None, *others, **attributes)
        self.replace(value, node.outputs[0])
        node.replace_input_with(0, value)
        return node.outputs[0]

    def set_constant(self, node: ir.Node, index: int, values: np.ndarray) -> None:
        """Gives the node a constant of its own, since the old one may have other readers."""
        old = optional_input(node, index)
        if index >= len(node.inputs):
            node.resize_inputs(index + 1)
        node.replace_input_with(index, self.constant(values, name_of(old or node), np.float32))
