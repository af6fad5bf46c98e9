"""Brings a source into the form that methods work on."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from featherweight.engine.backends.mxnet import is_mxnet_model
from featherweight.engine.backends.onnx.model import OnnxModel
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.core.errors import InputError, RuntimeFailure
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.roles import Format, Session
from featherweight.engine.core.signature import Arrays, Signature
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.data.padding import MASK, without_padding
from featherweight.engine.data.readers import open_dataset
from featherweight.engine.data.reading import Reading
from featherweight.engine.pipeline.source import Source, open_source
from featherweight.engine.tuning.samples import full_batches


def open_as_onnx(model: object, data: object, reading: Reading, scratch: Path, progress: Progress) -> Source:
    """The data gives an MXNet model the shapes that its conversion needs."""
    if data is None or not is_mxnet_model(model):
        return open_source(model, scratch, progress)
    from featherweight.engine.pipeline.mxnet_source import MXNetSource

    opened = MXNetSource(model, data)
    rows = open_dataset(opened.data, opened.signature, scratch=scratch, reading=reading)
    return opened.converted(rows, scratch, progress)


def open_session(source: Source, threads: int) -> Session:
    try:
        return source.runtime.open(source.artifact.path, threads)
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


def usable_signature(source: Source, example: Arrays) -> Signature:
    """With the axes fixed that are declared free but are not: exporters often bake in the sizes that they traced."""
    if MASK not in example:
        return source.signature
    fixed = {0: 1} if len(example[MASK]) == 1 else {}
    shorter = without_padding(example | {MASK: example[MASK] * _all_but_last(example[MASK])}, source.signature)
    try:
        open_session(source, 1).run(shorter)
    except RuntimeFailure:
        fixed[1] = example[MASK].shape[1]
    inputs = (
        replace(spec, shape=spec.shape and tuple(fixed.get(axis, size) for axis, size in enumerate(spec.shape)))
        for spec in source.signature.inputs
    )
    return replace(source.signature, inputs=tuple(inputs))


def _all_but_last(mask: np.ndarray) -> np.ndarray:
    return np.arange(mask.shape[-1]) < mask.shape[-1] - 1


def load_format(source: Source, example: Arrays, scratch: Path, *, standard_ops: bool = False) -> Format:
    if source.native:
        return source.native
    libraries = source.runtime.libraries if isinstance(source.runtime, OnnxRuntime) else ()
    return OnnxModel.load(source.artifact.path, example, scratch, standard_ops=standard_ops, libraries=libraries)
