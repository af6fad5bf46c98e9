"""The order in which to cut a bundle's units: by second-order cost, each step making up for the ones before it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from featherweight.engine.core.graph import Bundle, unit_channels
from featherweight.engine.methods.moments import inverse_of

# Integer kernels work on 16 channels at a time, or on 8 with some loss.
_WIDE_STEP, _NARROW_STEP, _MOST_WIDTHS = 16, 8, 48
# The units of a step are chosen one by one, from this many times as many of the cheapest.
_POOL = 4
_TINY = 1e-300


@dataclass(frozen=True)
class CutOrder:
    units: np.ndarray
    """The first to go comes first."""
    errors: dict[int, float]
    """By the number of units kept, from all down: the variance of the reader's output that the rest cannot make up."""

    def kept(self, count: int) -> np.ndarray:
        return np.sort(self.units[len(self.units) - count :])


def widths(bundle: Bundle) -> list[int]:
    """The numbers of units that may be kept, from all down."""
    step = _WIDE_STEP * -(-bundle.units // (_WIDE_STEP * _MOST_WIDTHS)) if bundle.units > 64 else _NARROW_STEP
    step = 1 if bundle.kind == "heads" else step
    return [bundle.units, *range((bundle.units - 1) // step * step, 0, -step), *[0] * bundle.is_residual]


def cut_order(covariance: np.ndarray, weights: np.ndarray, width: int, counts: Sequence[int]) -> CutOrder:
    """`weights` is [channel, output], a unit is `width` channels, and `counts` are the numbers of units to stop at.

    This is Optimal Brain Surgeon on whole units: with H⁻¹ the inverse covariance, cutting the channels S costs
    tr(W_Sᵀ (H⁻¹_SS)⁻¹ W_S), and leaves the others a Schur complement of H⁻¹.
    """
    surgeon, gone, errors = _Surgeon(inverse_of(covariance), weights, width), list[int](), {counts[0]: 0.0}
    for before, count in pairwise(counts):
        pool = np.argsort(surgeon.costs())[: min(_POOL * (before - count), before)]
        chosen = pool[surgeon.among(pool).cheapest(before - count)]
        gone, errors[count] = gone + chosen.tolist(), errors[before] + surgeon.cut(chosen)
    return CutOrder(np.array(gone + np.flatnonzero(surgeon.is_left).tolist(), np.int64), errors)


class _Surgeon:
    """The Schur complement is H⁻¹ less FᵀF, and F grows with each cut. Only the parts that are needed are formed."""

    def __init__(self, inverse: np.ndarray, weights: np.ndarray, width: int) -> None:
        units = np.arange(len(weights) // width)
        self._inverse, self._weights, self._width = inverse, np.array(weights, np.float64, order="C"), width
        self._blocks = inverse.reshape(len(units), width, -1, width)[units, :, units]
        self._factor, self._taken = np.empty(inverse.shape), 0
        self.is_left = np.ones(len(units), bool)

    def costs(self) -> np.ndarray:
        by_unit, costs = self._weights.reshape(len(self.is_left), self._width, -1), np.full(len(self.is_left), np.inf)
        products = (by_unit @ by_unit.transpose(0, 2, 1))[self.is_left]
        costs[self.is_left] = np.einsum("uij,uij->u", np.linalg.inv(self._blocks[self.is_left]), products)
        return costs

    def among(self, units: np.ndarray) -> _Surgeon:
        channels = unit_channels(units, self._width)
        factor, weights = self._factor[: self._taken, channels], self._weights[channels]
        if weights.shape[1] > len(weights):  # only the rows' products with each other matter
            weights = np.transpose(np.linalg.qr(weights.T, mode="r"))
        return _Surgeon(self._inverse[np.ix_(channels, channels)] - factor.T @ factor, weights, self._width)

    def cheapest(self, count: int) -> list[int]:
        """Cuts them one at a time, since of two units that say the same, only the first is free."""
        chosen = []
        for _ in range(count):
            chosen.append(int(np.argmin(self.costs())))
            self.cut(np.array(chosen[-1:]))
        return chosen

    def cut(self, units: np.ndarray) -> float:
        """Returns what it cost."""
        channels, factor = unit_channels(units, self._width), self._factor[: self._taken]
        rows = self._inverse[channels] - factor[:, channels].T @ factor
        values, vectors = np.linalg.eigh(rows[:, channels])
        whitening = vectors.T / np.sqrt(np.abs(values).clip(_TINY))[:, None]
        added, scaled = whitening @ rows, whitening @ self._weights[channels]
        self._factor[self._taken : self._taken + len(added)] = added
        self._taken += len(added)
        self._weights -= np.dot(added.T, scaled)
        by_unit = added.T.reshape(len(self.is_left), self._width, -1)
        self._blocks -= by_unit @ by_unit.transpose(0, 2, 1)
        self.is_left[units] = False
        return float(np.square(scaled).sum())
