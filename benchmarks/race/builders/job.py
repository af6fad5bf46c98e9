"""What a builder is given."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Job:
    """The current directory is the builder's own, and is deleted afterwards."""

    model: Path
    calibration: Path
    validation: Path
    output: Path
    notes: list[str]
    """Where the builder had to depart from the recipe."""


def read_rows(path: Path) -> list[Arrays]:
    """Batches of one row, with their labels."""
    data = dict(np.load(path))
    count = len(next(iter(data.values())))
    return [{name: array[row : row + 1] for name, array in data.items()} for row in range(count)]


def inputs(row: Arrays) -> Arrays:
    return {name: array for name, array in row.items() if name != "label"}
