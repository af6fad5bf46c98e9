"""Ways to choose a tensor's range from its histogram."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from featherweight.engine.core.histogram import Histogram
from featherweight.engine.core.scheme import Scheme

Range = tuple[float, float]

_SHRINKS = np.geomspace(1, 1 / 64, 96)


def minmax(histogram: Histogram, scheme: Scheme) -> Range:
    return min(histogram.low, 0.0), max(histogram.high, 0.0)


def percentile(histogram: Histogram, scheme: Scheme, kept: float = 0.99999) -> Range:
    """Clips at most `1 - kept` of the values at each end."""
    low, high = minmax(histogram, scheme)
    clipped = (1 - kept) * (histogram.counts.sum() + histogram.zeros)
    first = np.searchsorted(np.cumsum(histogram.counts), clipped, side="right")
    last = len(histogram.counts) - 1 - np.searchsorted(np.cumsum(histogram.counts[::-1]), clipped, side="right")
    if first > last:
        return low, high
    centres, half = histogram.centres, histogram.width / 2
    return min(max(low, centres[first] - half), 0.0), max(min(high, centres[last] + half), 0.0)


def mse(histogram: Histogram, scheme: Scheme) -> Range:
    """The least squared error: rounding inside the range plus clipping outside it."""
    low, high = minmax(histogram, scheme)
    lows, highs = low * _SHRINKS, high * _SHRINKS
    grid = scheme.grid(lows[:, None], highs[None, :])
    scale, zero_point = grid.scale.astype(np.float64), grid.zero_point.astype(np.float64)
    centres, counts = histogram.centres, histogram.counts
    above, above_error = _tail(centres, counts, (scheme.highest - zero_point) * scale)
    below, below_error = _tail(-centres[::-1], counts[::-1], (zero_point - scheme.lowest) * scale)
    error = above_error + below_error + (counts.sum() - above - below) * scale**2 / 12
    row, column = np.unravel_index(error.argmin(), error.shape)
    return float(lows[row]), float(highs[column])


def _tail(centres: np.ndarray, counts: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many values exceed each limit, and their squared distance from it."""
    start = np.searchsorted(centres, limits, side="right")
    count, total, squares = (np.append(np.cumsum((counts * centres**p)[::-1])[::-1], 0)[start] for p in range(3))
    return count, squares - 2 * limits * total + limits**2 * count


def kl(histogram: Histogram, scheme: Scheme) -> Range:
    """The least Kullback-Leibler divergence between the values' distribution and its quantized form."""
    low, high = minmax(histogram, scheme)
    # A few bins per level is all the detail that the comparison can use.
    counts, centres = histogram.counts.reshape(-1, 4).sum(1), histogram.centres.reshape(-1, 4).mean(1)
    margin = 2 * histogram.width

    def divergence(bounds: Range) -> float:
        inside = np.flatnonzero((centres >= bounds[0] - margin) & (centres <= bounds[1] + margin))
        kept = counts[inside].astype(np.float64)
        if len(inside) < scheme.highest - scheme.lowest or not kept.any():
            return np.inf
        actual = kept.copy()
        actual[0] += counts[: inside[0]].sum()
        actual[-1] += counts[inside[-1] + 1 :].sum()
        level = scheme.grid(*bounds).quantize(centres[inside]).astype(np.intp) - scheme.lowest
        used = actual > 0
        spread = (np.bincount(level, kept) / np.maximum(np.bincount(level, used), 1))[level]
        p, q = actual[used] / actual.sum(), np.maximum(spread[used] / kept.sum(), 1e-12)
        return float(np.sum(p * np.log(p / q)))

    limits = max(-low, high) * _SHRINKS[::2]
    return min(((max(low, -limit), min(high, limit)) for limit in limits), key=divergence)


class Observer(NamedTuple):
    choose: Callable[[Histogram, Scheme], Range]
    description: str


# The search starts with the first, and tries the others against it.
OBSERVERS = {
    "mse": Observer(mse, "least-error ranges"),
    "percentile": Observer(percentile, "percentile ranges"),
    "minmax": Observer(minmax, "min-max ranges"),
    "kl": Observer(kl, "KL ranges"),
}
