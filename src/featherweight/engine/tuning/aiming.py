"""Which allocation to try next, from the budget that those before it spent."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from featherweight.engine.tuning.allocation import Allocation
from featherweight.engine.tuning.timing import TIMING_NOISE
from featherweight.engine.tuning.verdict import Baseline, Verdict

# The next candidate aims a little short of the limit.
_AIM = 0.88
# A score falls with about this power of the harm: answers change with the noise's amplitude, and each costs more.
_POWER = 0.7


@dataclass
class Aim:
    options: list[Allocation]
    """Those still worth a trial, from the least saving up."""
    harm: float
    widest: float
    """One candidate is trusted to move the harm by this factor, and no more."""
    _outcomes: set[bool] = field(default_factory=set)

    def next(self) -> Allocation:
        """Between a pass and a failure it keeps to the middle half, so that a noisy score cannot stall it."""
        edge = len(self.options) // 4 if len(self._outcomes) > 1 else 0
        inner = self.options[edge : len(self.options) - edge]
        return min(inner, key=lambda option: abs(math.log(_harm_of(option) / self.harm)))

    def follow(self, tried: Allocation, baseline: Baseline, verdict: Verdict | None) -> None:
        passed = verdict is not None and verdict.within_budget
        self._outcomes.add(passed)
        self.options = [x for x in self.options if (is_deeper(x, than=tried) if passed else is_deeper(tried, than=x))]
        spent = share_spent(baseline, verdict)
        room = (_AIM / max(spent, 1e-9)) ** (1 if baseline.metric == "sqnr" else 1 / _POWER)
        self.harm = _harm_of(tried) * min(max(room, 1 / self.widest), self.widest)


def is_deeper(allocation: Allocation, than: Allocation | None = None) -> bool:
    """By more than a timing could miss."""
    saved = than.saving if than else 0
    return allocation.saving > saved and TIMING_NOISE * (1 - allocation.saving) < 1 - saved


def share_spent(baseline: Baseline, verdict: Verdict | None) -> float:
    """By the worse of the score and the one expected, since a candidate must pass by both."""
    return max(map(baseline.share_spent, (verdict.score, verdict.cautious_score))) if verdict else math.inf


def _harm_of(allocation: Allocation) -> float:
    return max(allocation.harm, 1e-30)
