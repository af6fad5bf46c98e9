"""What the vectors that a layer reads are like, in a size that does not depend on their number."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from featherweight.engine.core.graph import Layer
from featherweight.engine.core.signature import Arrays
from featherweight.engine.core.window import Window
from featherweight.engine.data.padding import MASK, is_per_token, real_tokens

_SAMPLES, _BATCH_RANGES = 256, 48
# Vectors to take from the whole stream for a mean.
_MEAN_VECTORS = 4096

# Layers with the same view read the same vectors: the tensor, the window and the groups.
View = tuple[str, Window | None, int]


class InputSummary:
    """What one layer's input is like. Vectors are [group, vector, weight], as the layer's weights are."""

    def __init__(self, view: View, width: int, batches: int) -> None:
        self._tensor, self._window, groups = self._view = view
        self._batches, self._quota = batches, math.ceil(_MEAN_VECTORS / batches)
        taps = math.prod(self._window.kernel) if self._window else 1
        self._rng = np.random.default_rng(0)
        self.low, self.high = np.zeros((2, groups * width // taps), np.float32)
        """Per channel."""
        self._peak_powers, self._added = np.zeros(len(self.low)), 0
        self._batch_ranges: list[tuple[np.ndarray, np.ndarray]] = []
        self._total, self._count = np.zeros((groups, width)), 0
        self._samples = np.empty((groups, _SAMPLES, width), np.float32)
        self._ranges = np.empty((2, _SAMPLES, 1), np.float32)
        self._kept = self._kept_elsewhere = 0
        self.populations: list[int] = []
        """How many vectors each batch had to draw from. Nothing else decides which random numbers it took."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_samples": self.samples, "_ranges": self.sample_ranges}

    @property
    def peaks(self) -> np.ndarray:
        """Each channel's largest magnitude in a batch: a fourth-power mean, which one freak batch cannot set."""
        return (self._peak_powers / max(self._added, 1)) ** 0.25

    def spread(self, divisors: np.ndarray) -> float:
        """The width of the range that a quantizer would have, if the channels were divided so."""
        ranges = [(self.low, self.high)] if self._window else self._batch_ranges
        widths = [max((high / divisors).max(), 0) - min((low / divisors).min(), 0) for low, high in ranges]
        return float(np.mean(np.power(widths, 4, dtype=np.float64)) ** 0.25) or 1.0

    @property
    def mean(self) -> np.ndarray:
        return self._total / max(self._count, 1)

    @property
    def samples(self) -> np.ndarray:
        return self._samples[:, : self._kept]

    @property
    def sample_ranges(self) -> np.ndarray:
        """The lows and the highs of the batches that the samples came from, as dynamic quantization sees them."""
        return self._ranges[:, : self._kept]

    def add(self, tensors: Arrays) -> None:
        tensor = tensors[self._tensor]
        self.populations.append(0)
        if not tensor.size:
            return
        channel = 1 if self._window else tensor.ndim - 1
        others = tuple(axis for axis in range(tensor.ndim) if axis != channel)
        low, high = tensor.min(others), tensor.max(others)
        if not np.isfinite(high - low).all():
            return
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        self._peak_powers += np.maximum(high, -low).astype(np.float64) ** 4
        self._added += 1
        if len(self._batch_ranges) < _BATCH_RANGES:
            self._batch_ranges.append((low, high))
        self.populations[-1] = self._population(tensor, tensors)
        found = vectors_of(tensors, *self._view, self._quota, self._rng)
        self._total += found.sum(1)
        self._count += found.shape[1]
        chosen = self._choose_samples(found.shape[1])
        new = slice(self._kept, self._kept + len(chosen))
        self._samples[:, new] = found[:, chosen]
        self._ranges[0, new], self._ranges[1, new] = low.min(), high.max()
        self._kept += len(chosen)

    def skip(self, populations: Iterable[int]) -> None:
        """Takes the random numbers that `add` would for earlier batches, so that a shard draws as one pass does."""
        for population in filter(None, populations):
            found = min(population, self._quota)
            if self._window or population > found:
                self._rng.choice(population, found, replace=False)
            self._kept_elsewhere += len(self._choose_samples(found))

    def merge(self, later: InputSummary) -> None:
        """With the summary of the batches that follow. Nothing can be added after that."""
        self.low, self.high = np.minimum(self.low, later.low), np.maximum(self.high, later.high)
        self._peak_powers, self._added = self._peak_powers + later._peak_powers, self._added + later._added
        self._batch_ranges = (self._batch_ranges + later._batch_ranges)[:_BATCH_RANGES]
        self._total, self._count = self._total + later._total, self._count + later._count
        self._samples = np.concatenate([self.samples, later.samples], axis=1)
        self._ranges = np.concatenate([self.sample_ranges, later.sample_ranges], axis=1)
        self._kept += later._kept
        self.populations += later.populations

    def _population(self, tensor: np.ndarray, tensors: Arrays) -> int:
        if self._window:
            return self._window.positions(tensor.shape)
        return int((tensors[MASK] == 1).sum()) if is_per_token(tensor, tensors) else math.prod(tensor.shape[:-1])

    def _choose_samples(self, found: int) -> np.ndarray:
        room = _SAMPLES - self._kept - self._kept_elsewhere
        return self._rng.choice(found, min(math.ceil(_SAMPLES / self._batches), found, room), replace=False)


def vectors_of(
    tensors: Arrays, name: str, window: Window | None, groups: int, at_most: int, rng: np.random.Generator
) -> np.ndarray:
    """Padding counts towards ranges, since it shares them, but its own error does not matter."""
    tensor = tensors[name]
    if window:
        return window.patches(tensor, groups, at_most, rng)
    rows = real_tokens(tensor, tensors).reshape(-1, tensor.shape[-1])
    return rows[None] if len(rows) <= at_most else rows[None, rng.choice(len(rows), at_most, replace=False)]


def view_of(layer: Layer) -> View:
    return layer.input, layer.window, layer.shape[0]
