"""Ranges that follow a model while it trains."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from featherweight.engine.core.arrays import Array, namespace

RangeMethod = Literal["moving_average", "learned"]

_RATE, _RATE_HALVED_AFTER = 3e-3, 300
_FIRST_DECAY, _SECOND_DECAY = 0.9, 0.999
_LEAST_GAIN, _MOST_GAIN = 1 / 16, 2.0


@dataclass(frozen=True)
class Schedule:
    """How quantization comes in during training. Counts are in steps."""

    method: RangeMethod = "moving_average"
    momentum: float = 0.95
    delay: int = 0
    freeze_ranges_after: int | None = None
    freeze_batchnorm_after: int | None = None

    def quantizes(self, step: int) -> bool:
        return step >= self.delay

    def moves_ranges(self, step: int) -> bool:
        return self.freeze_ranges_after is None or step < self.freeze_ranges_after

    def moves_batchnorm(self, step: int) -> bool:
        return self.freeze_batchnorm_after is None or step < self.freeze_batchnorm_after


@dataclass
class MovingRange:
    """The moving average of each batch's extremes. It starts as a plain mean, so that no early batch lingers.

    Its fields are numbers, or arrays with an entry for each of many tensors.
    """

    low: Array = 0.0
    high: Array = 0.0
    batches: Array = 0

    def add(self, low: Array, high: Array, momentum: float, counts: Array = True) -> None:
        """An entry stays as it is where `counts` is false."""
        xp = namespace(low)
        self.batches = self.batches + counts
        weight = xp.maximum(1 / xp.maximum(self.batches, 1), 1 - momentum)
        self.low = self.low + weight * xp.where(counts, low - self.low, 0.0)
        self.high = self.high + weight * xp.where(counts, high - self.high, 0.0)


@dataclass
class LearnedGain:
    """Factors on quantizers' step sizes, trained by Adam on their logarithms. Its fields are arrays of float64.

    It has its own optimizer because the user's must stay as it is. Adam's steps do not depend on the gradient's size,
    so loss scaling does not disturb it.
    """

    log: Array
    mean: Array
    square: Array
    updates: Array

    @classmethod
    def of(cls, initial: Array) -> LearnedGain:
        xp = namespace(initial)
        log = xp.log(xp.astype(initial, np.float64))
        return cls(log, *(xp.zeros_like(log) for _ in range(3)))

    @property
    def value(self) -> Array:
        xp = namespace(self.log)
        return xp.astype(xp.exp(self.log), np.float32)

    def update(self, gradient: Array, counts: Array = True) -> None:
        """`gradient` is the loss's, by the logarithm of the step size. One that overflowed anywhere is skipped."""
        xp = namespace(gradient)
        counts = xp.isfinite(gradient).all() & counts
        gradient = xp.astype(xp.where(counts, gradient, 0.0), np.float64)
        updates = self.updates + 1
        mean = _FIRST_DECAY * self.mean + (1 - _FIRST_DECAY) * gradient
        square = _SECOND_DECAY * self.square + (1 - _SECOND_DECAY) * gradient**2
        size = xp.sqrt(square / (1 - _SECOND_DECAY**updates))
        # The rate decays, since a step size that keeps moving keeps changing how the weights round.
        rate = _RATE / (1 + updates / _RATE_HALVED_AFTER)
        log = self.log - rate * (mean / (1 - _FIRST_DECAY**updates)) / (size + 1e-30)
        log = log.clip(math.log(_LEAST_GAIN), math.log(_MOST_GAIN))
        pairs = (log, self.log), (mean, self.mean), (square, self.square), (updates, self.updates)
        self.log, self.mean, self.square, self.updates = (xp.where(counts, *pair) for pair in pairs)
