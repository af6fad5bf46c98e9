"""What a builder is given."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

Arrays = dict[str, np.ndarray]
PER_CHANNEL_OPSET = 13


@dataclass(frozen=True)
class Job:
    """The current directory is the builder's own, and is deleted afterwards."""

    model: Path
    calibration: Path
    validation: Path
    output: Path
    notes: list[str]
    """Where the builder had to depart from the recipe."""


def read_rows(path: Path, model: Path) -> list[Arrays]:
    """Batches of one row, with their labels. A row with as many axes as its input is that input's whole value."""
    data = dict(np.load(path))
    declared = onnx.load(model, load_external_data=False).graph.input
    ranks = {x.name: len(x.type.tensor_type.shape.dim) for x in declared if x.type.tensor_type.HasField("shape")}
    columns = {name: array if ranks.get(name) == array.ndim - 1 else array[:, None] for name, array in data.items()}
    count = len(next(iter(data.values())))
    return [{name: array[row, ...] for name, array in columns.items()} for row in range(count)]


def with_recent_opset(job: Job) -> Path:
    """The model, converted if it is too old for per-channel weights."""
    opsets = onnx.load(job.model, load_external_data=False).opset_import
    if all(opset.version >= PER_CHANNEL_OPSET for opset in opsets if opset.domain in ("", "ai.onnx")):
        return job.model
    converted = Path("converted.onnx").absolute()
    onnx.save(onnx.version_converter.convert_version(onnx.load(job.model), PER_CHANNEL_OPSET), converted)
    job.notes.append(f"converted to opset {PER_CHANNEL_OPSET}")
    return converted


def inputs(row: Arrays) -> Arrays:
    return {name: array for name, array in row.items() if name != "label"}
