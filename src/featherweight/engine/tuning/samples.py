"""Divides the user's rows among calibration, probing and timing, taking fewer the heavier the model is."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from featherweight.engine.core.signature import Arrays, Signature
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.data.padding import without_padding
from featherweight.engine.methods.calibration import Batches

# Multiply-adds to spend on one pass, and the fewest and the most rows whatever they cost.
_CALIBRATION = 1.2e12, 64, 512
_PROBE = 4e11, 24, 128
_TIMED_BATCHES = 32
_BYTES_IN_MEMORY = 64_000_000


@dataclass(frozen=True)
class Samples:
    calibration: Batches
    probe: list[Arrays]
    """Kept out of calibration where there are rows to spare, so that a method cannot win by overfitting."""
    timing: list[Arrays]
    shapes: list[Arrays]
    """A few batches of differing shapes, on which a rewrite must be exact."""


def choose_samples(
    data: Dataset,
    deployed: Dataset,
    signature: Signature,
    batch: int,
    example: Arrays,
    work_per_row: float,
    calibration_rows: int | None = None,
) -> Samples:
    """`deployed` is the data that looks most like real use. `calibration_rows` overrides the choice by cost."""

    def affordable(work: float, fewest: int, most: int) -> int:
        return int(np.clip(work / max(work_per_row, 1), fewest, most))

    data, step = data.shuffled(), signature.fixed_batch or 1
    probed = max(min(affordable(*_PROBE), len(data) // 4) // batch, 1) * batch
    rest = data[probed:] if len(data) >= 2 * probed else data
    rows = rest[: max(calibration_rows or affordable(*_CALIBRATION), step)]

    def calibration() -> Iterator[Arrays]:
        return (without_padding(inputs, signature) for inputs in full_batches(rows, step))

    probe = _held(full_batches(data[:probed], batch))
    timing = _held(
        without_padding(x, signature) for x in full_batches(deployed.shuffled()[: _TIMED_BATCHES * batch], batch)
    )
    return Samples(Batches(-(-len(rows) // step), calibration), probe, timing, [example, *timing[:2]])


def full_batches(data: Dataset, size: int) -> Iterator[Arrays]:
    """The last is filled up with the first rows, since a model may accept only one batch size."""
    filled = data[np.arange(-(-len(data) // size) * size) % len(data)]
    return (batch.inputs for batch in filled.batches(size))


def _held(batches: Iterable[Arrays]) -> list[Arrays]:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        size += sum(array.nbytes for array in batch.values())
        if size > _BYTES_IN_MEMORY:
            break
    return held
