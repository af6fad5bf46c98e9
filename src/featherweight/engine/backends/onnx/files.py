"""Reads and writes ONNX files."""

from __future__ import annotations

import tempfile
import uuid
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.files import copy_file
from featherweight.engine.core.roles import Artifact
from featherweight.engine.core.signature import Signature, TensorSpec

# Protobuf cannot hold 2 GiB.
SINGLE_FILE_LIMIT = 1_900_000_000
# The runtime's shape inference reads small constants only from the model file itself.
_INLINE_BYTES = 4096


def read_model(path: Path) -> tuple[ir.Model, Artifact]:
    if not path.is_file():
        found = "a folder with no config.json" if path.is_dir() else "nothing"
        raise InputError(f"Expected an .onnx file or a Hugging Face folder at {path}, but found {found} there.")
    try:
        model = ir.load(path, format="protobuf")
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from error
    except (DecodeError, ir.serde.SerdeError) as error:
        raise InputError(
            f"Expected an ONNX model, but {path} is damaged or of another kind. Export it again."
        ) from error
    if not model.graph.outputs:
        raise InputError(f"Expected an ONNX model, but {path} holds no graph with outputs. Export it again.")
    side_files = tuple(dict.fromkeys(Path(tensor.path) for tensor in _external_tensors(model)))
    for file in side_files:
        if not file.is_file():
            raise InputError(f"{path} keeps its weights in {file}, which is missing. Copy it beside the model.")
    return model, Artifact(path, side_files)


def signature_of(model: ir.Model) -> Signature:
    def spec(value: ir.Value) -> TensorSpec:
        if not isinstance(value.type, ir.TensorType):
            raise InputError(f"Expected tensors as the model's inputs and outputs, but {value.name} is {value.type}.")
        axes = [
            axis if isinstance(axis, int) and axis >= 0 else str(getattr(axis, "value", 0) or "?")
            for axis in value.shape or ()
        ]
        return TensorSpec(
            value.name or "", np.dtype(value.type.dtype.numpy()), None if value.shape is None else tuple(axes)
        )

    inputs = (value for value in model.graph.inputs if not value.is_initializer())
    return Signature(tuple(map(spec, inputs)), tuple(map(spec, model.graph.outputs)))


def spill_weights(model: ir.Model, folder: Path) -> None:
    """Moves large constants to a file in `folder`, where models written by `write_borrowing` find them."""
    values, tensors = [], []
    for value in _initializers(model):
        tensor = value.const_value
        if tensor is None or tensor.dtype == ir.DataType.STRING:
            continue
        if not isinstance(tensor, ir.ExternalTensor) or Path(tensor.base_dir) != folder:
            if tensor.nbytes > _INLINE_BYTES:
                values.append(value)
                tensors.append(tensor)
            elif isinstance(tensor, ir.ExternalTensor):
                value.const_value = ir.external_data.convert_tensors_from_external([tensor])[0]
    if tensors:
        spilled = ir.external_data.convert_tensors_to_external(tensors, folder, f"{uuid.uuid4().hex}.weights")
        for value, external in zip(values, spilled, strict=True):
            value.const_value = external


def write_borrowing(model: ir.Model, folder: Path) -> Artifact:
    path = folder / f"{uuid.uuid4().hex}.onnx"
    ir.save(model, path)
    return Artifact(path)


def write_standalone(model: ir.Model, path: Path) -> Artifact:
    """Uses the model up: its weights are read into it."""
    if sum(value.const_value.nbytes for value in _initializers(model) if value.const_value) > SINGLE_FILE_LIMIT:
        side_file = path.with_name(f"{path.name}.data")
        ir.save(model, path, external_data=side_file.name, size_threshold_bytes=_INLINE_BYTES)
        return Artifact(path, (side_file,))
    ir.external_data.load_to_model(model)
    ir.save(model, path, format="protobuf")
    return Artifact(path)


def save_proto(proto: onnx.ModelProto, path: Path) -> Artifact:
    """Leaves the proto as it is, which `onnx.save` does not for a large one."""
    model = ir.from_proto(proto)
    if _external_tensors(model):
        raise InputError("The ModelProto was loaded without its external weights. Pass the model's path instead.")
    return write_standalone(model, path)


def publish(artifact: Artifact, destination: Path) -> None:
    """Copies a model atomically, with its weights inside it if they fit."""
    if not artifact.side_files:
        copy_file(artifact.path, destination)
        return
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".partial") as folder:
        written = write_standalone(ir.load(artifact.path), Path(folder, destination.name))
        for file in (*written.side_files, written.path):
            file.replace(destination.with_name(file.name))


def _initializers(model: ir.Model) -> list[ir.Value]:
    return [value for graph in model.graphs() for value in graph.initializers.values()]


def _external_tensors(model: ir.Model) -> list[ir.ExternalTensor]:
    return [value.const_value for value in _initializers(model) if isinstance(value.const_value, ir.ExternalTensor)]
