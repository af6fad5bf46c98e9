"""A plot's axis: round ticks, and lanes beyond its ends for values that would squash the rest."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_LANE = 9.0
_INSET = 4.0
_MOST_STEPS = 6


@dataclass(frozen=True)
class Tick:
    position: float
    label: str
    lane: bool = False


class Axis:
    """Places values from 0 to 100 percent of the plot's side.

    It spans `low` to `high`, widened to round numbers. Any of `values` outside that gets a lane, and so do
    those from `exact` up, whose distance from the others means nothing.
    """

    def __init__(self, low: float, high: float, values: Sequence[float], exact: float = math.inf) -> None:
        if math.isclose(low, high, rel_tol=1e-9, abs_tol=1e-300):
            low -= abs(low) / 100 or 1
        self.step = _round_step((high - low) / _MOST_STEPS)
        # The margin keeps float noise from adding a step.
        self._steps = range(math.floor(low / self.step + 1e-6), math.ceil(high / self.step - 1e-6) + 1)
        self.low, self.high = min(low, self._steps[0] * self.step), max(high, self._steps[-1] * self.step)
        self._exact = exact
        used = {self.lane(value) for value in values}
        upper = [lane for lane in ("exact", "above") if lane in used]
        self._lanes: dict[str, float] = {lane: 100 - _INSET - index * _LANE for index, lane in enumerate(upper)}
        self._start, self._end = _INSET, 100 - _INSET - len(upper) * _LANE
        if "below" in used:
            self._lanes["below"] = _INSET
            self._start += _LANE

    def lane(self, value: float) -> str | None:
        if math.isfinite(self._exact) and value >= self._exact:
            return "exact"
        return "below" if value < self.low else "above" if value > self.high else None

    def position(self, value: float) -> float:
        lane = self.lane(value)
        return self._lanes[lane] if lane else self.clamped(value)

    def clamped(self, value: float) -> float:
        """The position of the nearest value on the scale."""
        share = (min(max(value, self.low), self.high) - self.low) / (self.high - self.low)
        return self._start + share * (self._end - self._start)

    def ticks(self, label: Callable[[float, float], str]) -> list[Tick]:
        """`label` gets a tick's value and the step between ticks."""
        scale = [Tick(self.clamped(n * self.step), label(n * self.step, self.step)) for n in self._steps]
        return scale + [Tick(position, lane, lane=True) for lane, position in self._lanes.items()]


def tick_label(value: float, step: float) -> str:
    """`value` with just the digits that tell it from its neighbours."""
    decimals = -math.floor(math.log10(step) + 1e-9)
    if value == 0:
        return "0"
    if 1e-3 <= abs(value) < 1e7 or 0 <= decimals <= 5:
        text = f"{value:,.{max(decimals, 0)}f}"
    else:
        text = f"{value:.{max(math.floor(math.log10(abs(value))) + decimals, 0)}e}"
    return text.replace("-", "−")


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(multiple * power for multiple in (1, 2, 5, 10) if multiple * power >= least * (1 - 1e-9))
