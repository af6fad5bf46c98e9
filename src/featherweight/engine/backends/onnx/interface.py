"""A model's inputs and outputs as arrays, which is all that readers and metrics know."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Signature, TensorSpec


def signature_of(model: ir.Model) -> Signature:
    inputs = [value for value in model.graph.inputs if not value.is_initializer()]
    for value in inputs:
        if not isinstance(_if_given(value.type), ir.TensorType):
            raise InputError(
                f"Expected tensors as the model's inputs, but {value.name} is {value.type or 'of no known type'}. "
                "Export it with one input for each tensor."
            )
    return Signature(tuple(map(_spec, inputs)), tuple(map(_spec, model.graph.outputs)))


def class_names_of(model: ir.Model) -> list[str] | None:
    """Those of a scikit-learn export that was fitted on names."""
    keys = next(filter(None, map(_map_keys, model.graph.outputs)), [])
    return keys if keys and isinstance(keys[0], str) else None


def _map_keys(value: ir.Value) -> list[Any]:
    node = value.producer()
    if node is None or node.op_type != "ZipMap":
        return []
    # ONNX Runtime gives a map in the order of its keys.
    return sorted(key for labels in node.attributes.values() for key in labels.value)


def _if_given(kind: ir.TypeProtocol | None) -> object:
    return kind.elem_type if isinstance(kind, ir.OptionalType) else kind


def _spec(value: ir.Value) -> TensorSpec:
    dtype = np.dtype(np.float32) if value.dtype is None else value.dtype.numpy()
    if classes := _map_keys(value):
        return TensorSpec(value.name or "", np.dtype(np.float32), ("?", len(classes)))
    if value.shape is None or not isinstance(_if_given(value.type), ir.TensorType):
        return TensorSpec(value.name or "", dtype, None)
    axes = (x if isinstance(x, int) and x >= 0 else str(getattr(x, "value", 0) or "?") for x in value.shape)
    return TensorSpec(value.name or "", dtype, tuple(axes))


def as_array(output: Any) -> np.ndarray:
    """Maps, such as scikit-learn's probabilities, become rows. A sequence's tensors go side by side."""
    if isinstance(output, np.ndarray):
        return output.astype(str) if output.dtype == object else output
    if not output:
        return np.zeros(0, np.float32)
    if isinstance(output, dict):
        return np.array(list(output.values()))
    if isinstance(output[0], dict):
        return np.array([list(row.values()) for row in output])
    parts = list(map(as_array, output))
    rows = parts[0].shape[:1] if len({part.shape[:1] for part in parts}) == 1 and all(x.size for x in parts) else ()
    return np.concatenate([part.reshape(*rows, -1) for part in parts], axis=-1)
