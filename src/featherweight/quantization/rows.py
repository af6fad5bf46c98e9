"""The rows that `fit` works on: a dataloader's, or made-up ones where the approach needs no data."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from featherweight.config import PostTrainingQuantConfig, checks
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Signature, TensorSpec
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.data.readers import open_dataset
from featherweight.engine.data.readers.items import Item, parse_item
from featherweight.engine.data.readers.request import Request
from featherweight.engine.pipeline.loading import example_batch
from featherweight.engine.pipeline.source import Source
from featherweight.quantization.log import Log

_SYNTHETIC_ROWS = 16
# For the free axes, tried in turn: a picture may have to be large, and a sequence short.
_AXIS_LENGTHS = 32, 224, 8, 1


def choose_rows(
    source: Source, conf: PostTrainingQuantConfig, calibration: Any, evaluation: Any, scratch: Path, log: Log
) -> Dataset:
    if calibration is None and evaluation is None:
        log.warn(
            "There is no calib_dataloader, so the written model is checked on synthetic inputs, and the methods that "
            "learn from data are off. Real rows give a more accurate model and a check that means more."
        )
        return _synthetic(source, scratch)
    loader, name = (evaluation, "eval_dataloader") if calibration is None else (calibration, "calib_dataloader")
    size, batch = max(conf.calibration_sampling_size), getattr(loader, "batch_size", None) or 1
    if len(set(conf.calibration_sampling_size)) > 1:
        log.no_effect(f"A calibration_sampling_size below {size}", "the largest in the list is used")
    # Without the labels, which calibration ignores whatever they are.
    inputs = (item.inputs for item in items(check_loader(loader, name), source.signature, name))
    return open_dataset(inputs, source.signature, scratch=scratch, limit=math.ceil(size / batch) * batch)


def check_loader(loader: Any, name: str) -> Iterable[Any]:
    if isinstance(loader, str | os.PathLike | Mapping) or not isinstance(loader, Iterable):
        raise checks.expected(name, "an iterable of (input, label)", loader)
    return loader


def items(loader: Iterable[Any], signature: Signature, name: str) -> Iterator[Item]:
    request = Request(signature, Path())  # one item unpacks nothing, so it needs no folder
    return (parse_item(item, request, f"item {number} of {name}") for number, item in enumerate(loader))


def _synthetic(source: Source, scratch: Path) -> Dataset:
    random = np.random.default_rng(0)
    for length in _AXIS_LENGTHS:
        rows = [
            {spec.name: _row(spec, length, random) for spec in source.signature.inputs} for _ in range(_SYNTHETIC_ROWS)
        ]
        try:
            data = open_dataset(rows, source.signature, scratch=scratch)
            example_batch(source, data)
        except InputError as error:
            failure = error
        else:
            return data
    raise InputError(f"No made-up input suits this model, so it needs a calib_dataloader. {failure}") from failure


def _row(spec: TensorSpec, length: int, random: np.random.Generator) -> np.ndarray:
    if spec.shape is None or spec.dtype.kind in "OU":
        raise InputError(f"The input {spec} cannot be made up, so this model needs a calib_dataloader.")
    shape = [1, *(axis if isinstance(axis, int) else length for axis in spec.shape[1:])]
    if not spec.shape or "mask" in spec.name.lower():
        return np.ones(shape, spec.dtype)
    # Integers are often indices, and only 0 and 1 are in nearly every table.
    return (random.integers(0, 2, shape) if spec.dtype.kind in "iub" else random.normal(size=shape)).astype(spec.dtype)
