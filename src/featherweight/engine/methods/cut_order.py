"""The order in which to cut a bundle's units: by second-order cost, each step making up for the ones before it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from featherweight.engine.core.graph import Bundle, unit_channels
from featherweight.engine.methods.moments import solve

# Integer kernels work on 16 channels at a time, or on 8 with some loss.
_WIDE_STEP, _NARROW_STEP, _MOST_WIDTHS = 16, 8, 48
# The units of a step are chosen one by one, from this many times as many of the cheapest.
_POOL = 4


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
    inverse, weights = solve(covariance, np.eye(len(covariance))), weights.astype(np.float64)
    left, gone, errors = np.arange(counts[0]), list[int](), {counts[0]: 0.0}
    for before, count in pairwise(counts):
        pool = np.argsort(_costs(inverse, weights, width))[: _POOL * (before - count)]
        channels = unit_channels(pool, width)
        chosen = pool[_cheapest(inverse[np.ix_(channels, channels)], weights[channels], width, before - count)]
        inverse, weights, cost = _without(inverse, weights, unit_channels(chosen, width))
        gone, left, errors[count] = gone + left[chosen].tolist(), np.delete(left, chosen), errors[before] + cost
    return CutOrder(np.array(gone + left.tolist(), np.int64), errors)


def _costs(inverse: np.ndarray, weights: np.ndarray, width: int) -> np.ndarray:
    units = np.arange(len(weights) // width)
    blocks, by_unit = (
        inverse.reshape(len(units), width, -1, width)[units, :, units],
        weights.reshape(len(units), width, -1),
    )
    return np.einsum("uij,uij->u", np.linalg.inv(blocks), by_unit @ by_unit.transpose(0, 2, 1))


def _cheapest(inverse: np.ndarray, weights: np.ndarray, width: int, count: int) -> list[int]:
    """One at a time, since of two units that say the same, only the first is free."""
    left, chosen = list(range(len(weights) // width)), []
    if weights.shape[1] > len(weights):  # only the rows' products with each other matter
        weights = np.transpose(np.linalg.qr(weights.T, mode="r")).copy()
    for _ in range(count):
        unit = int(np.argmin(_costs(inverse, weights, width)))
        inverse, weights, _cost = _without(inverse, weights, unit_channels(np.array([unit]), width))
        chosen.append(left.pop(unit))
    return chosen


def _without(inverse: np.ndarray, weights: np.ndarray, cut: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    rest, block = np.delete(np.arange(len(weights)), cut), np.linalg.inv(inverse[np.ix_(cut, cut)])
    across, scaled = inverse[np.ix_(rest, cut)], block @ weights[cut]
    inverse = inverse.take(rest, 0).take(rest, 1)
    inverse -= across @ block @ across.T
    return inverse, weights[rest] - across @ scaled, max(float((weights[cut] * scaled).sum()), 0.0)
