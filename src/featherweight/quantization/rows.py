"""The rows that `fit` works on: a dataloader's, or made-up ones where the approach needs no data."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from featherweight.config import checks
from featherweight.config.quantizing import QuantConfig
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays, Signature
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.data.fitting import convert_rows
from featherweight.engine.data.readers import open_dataset
from featherweight.engine.data.readers.items import Item, parse_item
from featherweight.engine.data.readers.request import Request
from featherweight.engine.data.synthetic import synthetic_rows
from featherweight.engine.pipeline.loading import example_batch
from featherweight.engine.pipeline.source import Source
from featherweight.quantization.log import Log

_SYNTHETIC_ROWS, _ROWS_TO_PROBE = 16, 100
# For the free axes, tried in turn: a guess from their names, then ever shorter ones.
_AXIS_LENGTHS = None, 32, 8, 1


def choose_rows(
    source: Source, conf: QuantConfig, calibration: Any, evaluation: Any, scratch: Path, log: Log
) -> Dataset:
    if calibration is None and evaluation is None:
        log.warn(
            "There is no calib_dataloader, so the written model is checked on synthetic inputs, and the methods that "
            "learn from data are off. Real rows give a more accurate model and a check that means more."
            if hasattr(conf, "approach")
            else "There is no eval_dataloader, so the written model is checked on synthetic inputs."
        )
        return _synthetic(source, scratch)
    loader, name = (evaluation, "eval_dataloader") if calibration is None else (calibration, "calib_dataloader")
    size, batch = sampling_size(conf, log), getattr(loader, "batch_size", None) or 1
    # Without the labels, which calibration ignores whatever they are.
    inputs = (item.inputs for item in items(check_loader(loader, name), source.signature, name))
    return open_dataset(inputs, source.signature, scratch=scratch, limit=math.ceil(size / batch) * batch)


def sampling_size(conf: QuantConfig, log: Log) -> int:
    sizes = getattr(conf, "calibration_sampling_size", [_ROWS_TO_PROBE])
    size = max(sizes)
    if len(set(sizes)) > 1:
        log.no_effect(f"A calibration_sampling_size below {size}", "the largest in the list is used")
    return size


def check_loader(loader: Any, name: str) -> Iterable[Any]:
    if isinstance(loader, str | os.PathLike | Mapping) or not isinstance(loader, Iterable):
        raise checks.expected(name, "an iterable of (input, label)", loader)
    return loader


def items(loader: Iterable[Any], signature: Signature, name: str) -> Iterator[Item]:
    request = Request(signature, Path())  # one item unpacks nothing, so it needs no folder
    return (parse_item(item, request, f"item {number} of {name}") for number, item in enumerate(loader))


def pieces(item: Item, signature: Signature, name: str) -> list[Arrays]:
    """A model with a fixed batch size gets the item in pieces, the last one filled up."""
    assert isinstance(item.inputs, dict)
    step = signature.fixed_batch or item.size or 1
    groups = ([(start + offset) % item.size for offset in range(step)] for start in range(0, item.size, step))
    return [
        {x.name: convert_rows(x, item.inputs[x.name][rows], rows, name) for x in signature.inputs} for rows in groups
    ]


def _synthetic(source: Source, scratch: Path) -> Dataset:
    for length in _AXIS_LENGTHS:
        try:
            data = open_dataset(
                synthetic_rows(source.signature, _SYNTHETIC_ROWS, length), source.signature, scratch=scratch
            )
            example_batch(source, data)
        except InputError as error:
            failure = error
        else:
            return data
    raise InputError(f"No made-up input suits this model, so it needs a calib_dataloader. {failure}") from failure
