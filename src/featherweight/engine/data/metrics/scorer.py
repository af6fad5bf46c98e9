"""What every built-in metric is: a few statistics per row, whose sums give the score."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from featherweight.engine.core.signature import Arrays


@dataclass(frozen=True)
class Evidence:
    """What is known of the original and the data when a metric is fitted to them."""

    batches: Iterable[Arrays]
    """The original's outputs on one batch or on all. May be read more than once."""
    size: int
    """Rows in the first batch."""
    labels: np.ndarray | None = None
    """Of every row."""
    parts: Mapping[str, np.ndarray] = field(default_factory=dict)
    """By output name: each element's part number, in an array that broadcasts against the output."""
    class_names: Sequence[str] | None = None

    @property
    def first(self) -> Arrays:
        return next(iter(self.batches))


class Scorer(ABC):
    """A metric fitted to one model and one data set. Its constructor raises `InputError` if they do not suit it."""

    @abstractmethod
    def statistics(self, outputs: Arrays, reference: Arrays, labels: np.ndarray | None, size: int) -> np.ndarray:
        """One line of numbers for each of the batch's `size` rows. `reference` is the original's outputs."""

    @abstractmethod
    def score(self, totals: np.ndarray) -> np.ndarray:
        """The score from summed statistics, which lie along the last axis."""

    def unseen_rows(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The worst and the best that one more row could do to a candidate, if the metric bounds that.

        Each is two lines of statistics: the original's, then the candidate's.
        """
        return None


def counterpart(outputs: Arrays, reference: Arrays, name: str) -> np.ndarray:
    """The candidate's output of that name, or NaN in its place if it is missing or has changed shape."""
    found = outputs.get(name)
    if found is None or found.shape != reference[name].shape:
        return np.full(reference[name].shape, np.nan)
    return found


def ratio(numerator: np.ndarray, denominator: np.ndarray, otherwise: float = 0.0) -> np.ndarray:
    empty = denominator == 0
    return np.where(empty, otherwise, numerator / np.where(empty, 1, denominator))


def describe_output(name: str, array: np.ndarray) -> str:
    return f"{name}: {array.dtype}{list(array.shape)}"
