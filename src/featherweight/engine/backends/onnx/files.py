"""Reads and writes ONNX files."""

from __future__ import annotations

import math
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from featherweight.engine.backends.onnx.external import external_tensors, locate_weights
from featherweight.engine.backends.onnx.outline import check_extent
from featherweight.engine.backends.onnx.protos import to_ir, to_proto
from featherweight.engine.core import limits
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.files import copy_file
from featherweight.engine.core.roles import Artifact

# Protobuf cannot hold 2 GiB.
SINGLE_FILE_LIMIT = 1_900_000_000
# What a float model of that size comes to. Joining more in one file would take several copies of it in memory.
_JOINED_SHARE = 0.2
# The runtime's shape inference reads small constants only from the model file itself.
_INLINE_BYTES = 4096


def read_model(path: Path) -> tuple[ir.Model, Artifact]:
    if not path.is_file():
        found = "a folder with no config.json" if path.is_dir() else "nothing"
        raise InputError(f"Expected an .onnx file or a Hugging Face folder at {path}, but found {found} there.")
    if path.stat().st_size >= 2**31:
        raise InputError(f"{path} is larger than an ONNX file can be (2 GiB). Save its weights as external data.")
    damaged = InputError(f"Expected an ONNX model, but {path} is damaged or of another kind. Export it again.")
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from error
    except DecodeError as error:
        limits.GRAPH_NESTING.check(math.inf if "depth" in str(error).lower() else 0, str(path))  # protobuf's own limit
        raise damaged from error
    if not proto.graph.output:
        raise InputError(f"Expected an ONNX model, but {path} holds no graph with outputs. Export it again.")
    check_extent(proto, path)
    side_files = locate_weights(proto, path)
    try:
        return to_ir(proto), Artifact(path, side_files)
    except ir.serde.SerdeError as error:
        raise damaged from error


def weight_bytes(model: ir.Model) -> int:
    return sum(value.const_value.nbytes for value in _initializers(model) if value.const_value is not None)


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


def weight_files(folder: Path) -> set[Path]:
    return set(folder.glob("*.weights"))


def borrowed_files(model: ir.Model) -> set[Path]:
    tensors = (value.const_value for value in _initializers(model))
    return {Path(tensor.path) for tensor in tensors if isinstance(tensor, ir.ExternalTensor)}


def write_borrowing(model: ir.Model, folder: Path) -> Artifact:
    path = folder / f"{uuid.uuid4().hex}.onnx"
    onnx.save(to_proto(model), path, format="protobuf")
    return Artifact(path)


def write_standalone(model: ir.Model, path: Path, *, apart: bool = False) -> Artifact:
    """Uses the model up. Its weights are streamed to a file beside it if they are to be `apart`, or if they must."""
    _inline_attributes(model)
    side_file = path.with_name(f"{path.name}.data")
    if apart := apart or weight_bytes(model) > SINGLE_FILE_LIMIT:
        ir.external_data.unload_from_model(model, path.parent, side_file.name, size_threshold_bytes=_INLINE_BYTES)
    else:
        ir.external_data.load_to_model(model)
    onnx.save(to_proto(model), path, format="protobuf")
    return Artifact(path, (side_file,) * apart)


def save_proto(proto: onnx.ModelProto, path: Path) -> Artifact:
    """Leaves the proto as it is, which `onnx.save` does not for a large one."""
    if external_tensors(proto):
        raise InputError("The ModelProto was loaded without its external weights. Pass the model's path instead.")
    return write_standalone(to_ir(proto, keep=True), path)


def publish(artifact: Artifact, destination: Path) -> None:
    """Copies a model atomically, with its weights inside it unless they are many."""
    if not artifact.side_files:
        copy_file(artifact.path, destination)
        return
    destination.parent.mkdir(parents=True, exist_ok=True)
    model, apart = read_model(artifact.path)[0], artifact.bytes > _JOINED_SHARE * SINGLE_FILE_LIMIT
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".partial") as folder:
        written = write_standalone(model, Path(folder, destination.name), apart=apart)
        if written.side_files:
            destination.unlink(missing_ok=True)  # an earlier model must never be seen with these weights
        for file in (*written.side_files, written.path):
            file.replace(destination.with_name(file.name))


def _initializers(model: ir.Model) -> list[ir.Value]:
    return [value for graph in model.graphs() for value in graph.initializers.values()]


def _inline_attributes(model: ir.Model) -> None:
    """onnx-ir moves initializers only, but a Constant node can have external data too."""
    for node in _all_nodes(model):
        for item in list(node.attributes.values()):
            if not item.is_ref() and isinstance(item.value, ir.ExternalTensor):
                tensor = ir.external_data.convert_tensors_from_external([item.value])[0]
                node.attributes[item.name] = ir.AttrTensor(item.name, tensor)


def _all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    yield from model.graph.all_nodes()
    for function in model.functions.values():
        yield from function.all_nodes()
