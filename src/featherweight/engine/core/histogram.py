"""A streaming summary of a tensor's values, from which any observer can choose a range."""

from __future__ import annotations

import math

import numpy as np

BINS_PER_SIGN = 8192
_FINEST_EXPONENT = -100


class Histogram:
    """Bin widths are powers of two and zero is an edge, so histograms merge exactly, in any order."""

    def __init__(self) -> None:
        self.low = math.inf
        self.high = -math.inf
        self.exponent = _FINEST_EXPONENT
        self.counts = np.zeros(2 * BINS_PER_SIGN, np.int64)
        """Of the values other than zero, which every grid holds exactly."""
        self.zeros = 0

    @property
    def width(self) -> float:
        return 2.0**self.exponent

    @property
    def centres(self) -> np.ndarray:
        return (np.arange(-BINS_PER_SIGN, BINS_PER_SIGN) + 0.5) * self.width

    def add(self, values: np.ndarray, count_at_most: int | None = None) -> None:
        """Ignores infinities and NaN. The extremes stay exact even if only a sample is counted."""
        values = values.ravel()
        if not values.size:
            return
        low, high = float(values.min()), float(values.max())
        if not math.isfinite(high - low):
            self.add(values[np.isfinite(values)], count_at_most)
            return
        self._cover(low, high)
        stride = 1 if count_at_most is None else -(-values.size // count_at_most)
        while math.gcd(stride, values.size) > 1:  # a common factor would visit only some channels
            stride += 1
        sample = values[::stride]
        nonzero = sample[sample != 0].astype(np.float64)
        bins = np.floor(nonzero / self.width).astype(np.intp) + BINS_PER_SIGN
        self.counts += stride * np.bincount(bins, minlength=len(self.counts))
        self.zeros += stride * (sample.size - nonzero.size)

    def merge(self, other: Histogram) -> None:
        if other.low > other.high:
            return
        self._cover(other.low, other.high)
        self.counts += _coarsened(other.counts, self.exponent - other.exponent)
        self.zeros += other.zeros

    def _cover(self, low: float, high: float) -> None:
        self.low, self.high = min(self.low, low), max(self.high, high)
        reach = max(-self.low, self.high)
        needed = math.frexp(reach / BINS_PER_SIGN)[1] if reach else _FINEST_EXPONENT
        if needed > self.exponent:
            self.counts = _coarsened(self.counts, needed - self.exponent)
            self.exponent = needed


def _coarsened(counts: np.ndarray, doublings: int) -> np.ndarray:
    bins = (np.arange(-BINS_PER_SIGN, BINS_PER_SIGN) >> min(doublings, 62)) + BINS_PER_SIGN
    return np.bincount(bins, counts, len(counts)).astype(np.int64)
