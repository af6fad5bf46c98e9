"""Finds the files in which a model keeps its weights, and refuses any that is not the model's own."""

from __future__ import annotations

from pathlib import Path, PureWindowsPath

import onnx

from featherweight.engine.backends.onnx.outline import stored_tensors
from featherweight.engine.core.errors import InputError


def locate_weights(model: onnx.ModelProto, path: Path) -> tuple[Path, ...]:
    """Returns the files, and gives each tensor the full path of its own.

    onnx-ir would refuse links that ONNX Runtime follows, as in a Hugging Face cache or a DVC checkout.
    """
    files: dict[str, Path] = {}
    for tensor in external_tensors(model):
        entries = {entry.key: entry for entry in tensor.external_data}
        location = entries["location"].value if "location" in entries else ""
        if location not in files:
            files[location] = _contained(location, path)
        numbers = [entries[key].value for key in ("offset", "length") if key in entries]
        if not all(map(str.isdecimal, numbers)) or sum(map(int, numbers)) > files[location].stat().st_size:
            raise InputError(
                f"{files[location]} is too short for the tensor {tensor.name} of {path}. "
                "It was cut off or belongs to another model: copy or export it again."
            )
        entries["location"].value = str(files[location].resolve())
    return tuple(dict.fromkeys(files.values()))


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [tensor for tensor in stored_tensors(model) if tensor.data_location == onnx.TensorProto.EXTERNAL]


def _contained(location: str, path: Path) -> Path:
    written, file = PureWindowsPath(location), path.parent / location
    folders = path.parent.resolve(), path.resolve().parent
    is_plain = bool(location) and "\0" not in location and not written.anchor
    if not is_plain or not any(file.resolve().is_relative_to(folder) for folder in folders):
        raise InputError(
            f"Expected the weights of {path} to be in its own folder, but it names {location!r}, which leads out of "
            "it. A model may not read other files. If these are its weights, save it again with them beside it."
        )
    if not file.is_file():
        raise InputError(f"{path} keeps its weights in {file}, which is missing. Copy it beside the model.")
    return file
