"""Brings a source into the form that methods work on."""

from __future__ import annotations

from pathlib import Path

from featherweight.engine.backends.onnx.model import OnnxModel
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.core.errors import InputError, RuntimeFailure
from featherweight.engine.core.roles import Format, Session
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.pipeline.source import Source
from featherweight.engine.tuning.samples import full_batches


def open_session(source: Source, threads: int) -> Session:
    try:
        return OnnxRuntime().open(source.artifact.path, threads)
    except RuntimeFailure as error:
        raise InputError(f"{source.name} is not a valid model. {error}") from error


def example_batch(source: Source, data: Dataset) -> Arrays:
    """A batch that the model runs on: of two rows if possible, so that the batch axis can be told from the others."""
    session = open_session(source, 1)
    fixed = source.signature.fixed_batch
    for size in (fixed,) if fixed else (2, 1):
        try:
            example = next(full_batches(data[:size], size))
            session.run(example)
        except (InputError, RuntimeFailure) as error:
            failure = error
        else:
            return example
    found = ", ".join(f"{name}{list(array.shape)}" for name, array in next(data.batches(1)).inputs.items())
    raise InputError(f"The model does not run on this data ({found}). {failure}") from failure


def load_format(source: Source, example: Arrays, scratch: Path, *, standard_ops: bool = False) -> Format:
    return OnnxModel.load(source.artifact.path, example, scratch, standard_ops=standard_ops)
