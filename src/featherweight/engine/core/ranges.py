"""Ranges that follow a model while it trains."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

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
    """The moving average of each batch's extremes. It starts as a plain mean, so that no early batch lingers."""

    low: float = 0.0
    high: float = 0.0
    batches: int = 0

    def add(self, low: float, high: float, momentum: float) -> None:
        self.batches += 1
        weight = max(1 / self.batches, 1 - momentum)
        self.low += weight * (low - self.low)
        self.high += weight * (high - self.high)


class LearnedGain:
    """A factor on a quantizer's step size, trained by Adam on its logarithm.

    It has its own optimizer because the user's must stay as it is. Adam's steps do not depend on the gradient's size,
    so loss scaling does not disturb it.
    """

    def __init__(self, initial: np.ndarray | float = 1.0) -> None:
        self._log = np.log(np.asarray(initial, np.float64))
        self._mean, self._square = np.zeros_like(self._log), np.zeros_like(self._log)
        self._updates = 0

    @property
    def value(self) -> np.ndarray:
        return np.asarray(np.exp(self._log), np.float32)

    def update(self, gradient: np.ndarray) -> None:
        """`gradient` is the loss's, by the logarithm of the step size. One that overflowed is skipped."""
        if not np.isfinite(gradient).all():
            return
        gradient = gradient.astype(np.float64).reshape(np.shape(self._log))
        self._updates += 1
        self._mean = _FIRST_DECAY * self._mean + (1 - _FIRST_DECAY) * gradient
        self._square = _SECOND_DECAY * self._square + (1 - _SECOND_DECAY) * gradient**2
        mean = self._mean / (1 - _FIRST_DECAY**self._updates)
        size = np.sqrt(self._square / (1 - _SECOND_DECAY**self._updates))
        # The rate decays, since a step size that keeps moving keeps changing how the weights round.
        rate = _RATE / (1 + self._updates / _RATE_HALVED_AFTER)
        self._log = np.clip(self._log - rate * mean / (size + 1e-30), np.log(_LEAST_GAIN), np.log(_MOST_GAIN))

    def to_json(self) -> dict[str, Any]:
        return {"arrays": np.stack([self._log, self._mean, self._square]).tolist(), "updates": self._updates}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> LearnedGain:
        gain = cls()
        gain._log, gain._mean, gain._square = np.array(data["arrays"], np.float64)
        gain._updates = data["updates"]
        return gain
