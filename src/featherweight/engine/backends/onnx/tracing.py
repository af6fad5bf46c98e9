"""Tensor shapes, taken from a real run: symbolic inference fails on too many exports."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import Editor, attribute, constant_shape, op
from featherweight.engine.backends.onnx.files import write_borrowing
from featherweight.engine.backends.onnx.protos import MAP_TYPE
from featherweight.engine.backends.onnx.runtime import open_for_reading
from featherweight.engine.core.signature import Arrays

RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"})
LAYOUT = RESHAPES | {"Transpose"}
_TRACED = "featherweight.traced_shape"


def trace_shapes(
    model: ir.Model, example: Arrays, folder: Path, libraries: Sequence[Path] = ()
) -> dict[str, tuple[int, ...]]:
    """The shape of each tensor of the main graph, for one batch."""
    model = model.clone()
    editor = Editor(model)
    tensors = [value for node in model.graph for value in node.outputs if _is_used_tensor(value)]
    probes = {}
    for value in tensors:
        probe = ir.val(editor.fresh("traced"), ir.DataType.INT64)
        model.graph.append(ir.node("Shape", [value], outputs=[probe], name=probe.name))
        model.graph.outputs.append(probe)
        probes[str(value.name)] = str(probe.name)
    artifact = write_borrowing(model, folder)
    try:
        outputs = open_for_reading(artifact.path, optimize=False, libraries=libraries).run(example)
    finally:
        artifact.delete()
    shapes = {name: tuple(outputs[probe].tolist()) for name, probe in probes.items()}
    return shapes | {name: batch.shape for name, batch in example.items()}


def _is_used_tensor(value: ir.Value) -> bool:
    if not value.name or not (value.uses() or value.is_graph_output()):
        return False
    if value.type is None:
        holds_maps = MAP_TYPE in value.metadata_props
        return not any(word in op(value.producer()) for word in ("Sequence", "Optional", "ZipMap")) and not holds_maps
    return isinstance(value.type, ir.TensorType)


def annotate(model: ir.Model, shapes: dict[str, tuple[int, ...]]) -> None:
    for value in _tensors(model):
        set_traced(value, shapes.get(value.name or ""))


def traced_shapes(model: ir.Model) -> dict[str, tuple[int, ...]]:
    return {str(value.name): shape for value in _tensors(model) if (shape := traced(value)) is not None}


def _tensors(model: ir.Model) -> list[ir.Value]:
    return [*model.graph.inputs, *(value for node in model.graph for value in node.outputs)]


def set_traced(value: ir.Value, shape: Sequence[int] | None) -> None:
    value.meta[_TRACED] = None if shape is None else tuple(shape)


def traced(value: ir.Value | None) -> tuple[int, ...] | None:
    """None inside a subgraph, or for a value made since the run."""
    if value is None:
        return None
    shape = constant_shape(value)
    return value.meta.get(_TRACED) if shape is None else shape


def rearranged(values: np.ndarray, nodes: Iterable[ir.Node]) -> np.ndarray:
    """What the nodes do to the order of `values`, at their traced shapes. Other nodes than layout ones keep it."""
    for node in nodes:
        if op(node) == "Transpose":
            values = values.transpose(attribute(node, "perm"))
        elif op(node) in RESHAPES:
            values = values.reshape(traced(node.outputs[0]) or ())
    return values
