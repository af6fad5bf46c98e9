"""Rows of model inputs, read on demand so that memory does not grow with the data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from featherweight.engine.core.signature import Arrays


@dataclass(frozen=True)
class Batch:
    inputs: Arrays
    """By input name, in the model's own types, ready to run."""
    labels: np.ndarray | None
    size: int


class Rows(Protocol):
    """What a reader provides."""

    @property
    def labels(self) -> np.ndarray | None:
        """One label per row, if the data has them."""

    def __len__(self) -> int: ...

    def read(self, indices: Sequence[int]) -> Arrays:
        """The given rows, stacked on the first axis."""

    def describe(self, index: int) -> str:
        """How a person recognises the row: its text, its file name or its number."""


@dataclass
class PairRows:
    """Pairs whose sides the model takes one at a time. Read as plain rows, they give their first sides."""

    sides: Rows
    """Each pair's two, in turn."""
    labels: np.ndarray | None

    def __len__(self) -> int:
        return len(self.sides) // 2

    def read(self, indices: Sequence[int]) -> Arrays:
        return self.sides.read([2 * index for index in indices])

    def describe(self, index: int) -> str:
        return " | ".join(dict.fromkeys(self.sides.describe(2 * index + side) for side in (0, 1)))


class Dataset:
    """A selection of a reader's rows."""

    def __init__(self, rows: Rows, indices: np.ndarray | None = None) -> None:
        self._rows = rows
        self._indices = np.arange(len(rows)) if indices is None else indices

    def __len__(self) -> int:
        return len(self._indices)

    @property
    def labels(self) -> np.ndarray | None:
        return None if self._rows.labels is None else self._rows.labels[self._indices]

    def describe(self, index: int) -> str:
        return self._rows.describe(int(self._indices[index]))

    def __getitem__(self, selection: slice | np.ndarray) -> Dataset:
        return Dataset(self._rows, self._indices[selection])

    @property
    def has_pairs(self) -> bool:
        return isinstance(self._rows, PairRows)

    def unpaired(self) -> Dataset:
        """With both sides of each pair in turn as rows of their own, which have no labels."""
        if not isinstance(self._rows, PairRows):
            return self
        return Dataset(self._rows.sides, (2 * self._indices[:, None] + np.arange(2)).ravel())

    def shuffled(self, seed: int = 0) -> Dataset:
        """In a fixed random order, so that any leading part is a fair sample of a sorted file."""
        return self[np.random.default_rng(seed).permutation(len(self))]

    def batches(self, size: int) -> Iterator[Batch]:
        labels = self._rows.labels
        for start in range(0, len(self), size):
            chosen = self._indices[start : start + size]
            yield Batch(self._rows.read(chosen.tolist()), None if labels is None else labels[chosen], len(chosen))
