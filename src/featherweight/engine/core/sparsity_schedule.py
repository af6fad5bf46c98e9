"""When masks change, and how sparse they then are."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

SUB_STEPS = 4

DECAYS: dict[str, Callable[[float, float], float]] = {
    "exp": lambda target, progress: 1 - (1 - target) ** progress,
    "linear": lambda target, progress: target * progress,
    "cube": lambda target, progress: target * progress**3,
    "cos": lambda target, progress: target * (1 - math.cos(math.pi * progress / 2)),
}


@dataclass(frozen=True)
class Update:
    step: int
    sparsity: float
    parts_left: int = 1
    """How many updates, this one included, share the way to that sparsity."""


class Schedule(Protocol):
    def next_update(self, step: int) -> Update | None:
        """The first at that step or later."""

    @property
    def last(self) -> Update: ...


@dataclass(frozen=True)
class StepSchedule:
    target: float
    start: int = 0
    end: int = 0
    frequency: int = 1
    decay: str = "exp"
    is_progressive: bool = False
    """Each change is made in parts that lead up to its step, so the schedule still ends on time."""

    @property
    def last(self) -> Update:
        return Update(self.start + self._intervals * self.frequency, self.target)

    def next_update(self, step: int) -> Update | None:
        index = max(0, -((self.start - step) // self.frequency))
        if index > self._intervals:
            return None
        is_last = index == self._intervals
        sparsity = self.target if is_last else DECAYS[self.decay](self.target, index / self._intervals)
        due = self.start + index * self.frequency
        parts = min(SUB_STEPS, self.frequency) if self.is_progressive and index else 1
        updates = (Update(due - (left - 1) * self.frequency // parts, sparsity, left) for left in range(parts, 0, -1))
        return next(update for update in updates if update.step >= step)

    @property
    def _intervals(self) -> int:
        return (self.end - self.start) // self.frequency
