"""Which allocation to try next, from the budget that the last one spent."""

from __future__ import annotations

import math
from collections.abc import Iterable

from featherweight.engine.tuning.allocation import Allocation
from featherweight.engine.tuning.verdict import Baseline, Verdict
from featherweight.engine.tuning.workbench import TIMING_NOISE

# The next candidate aims a little short of the limit.
_AIM = 0.9


def harm_of(allocation: Allocation) -> float:
    return max(allocation.harm, 1e-30)


def nearest(options: Iterable[Allocation], harm: float) -> Allocation:
    return min(options, key=lambda option: abs(math.log(harm_of(option) / harm)))


def is_deeper(allocation: Allocation, than: Allocation | None = None) -> bool:
    """By more than a timing could miss."""
    saved = than.saving if than else 0
    return allocation.saving > saved and TIMING_NOISE * (1 - allocation.saving) < 1 - saved


def still_open(options: Iterable[Allocation], tried: Allocation, passed: bool) -> list[Allocation]:
    return [x for x in options if (is_deeper(x, than=tried) if passed else is_deeper(tried, than=x))]


def room(baseline: Baseline, verdict: Verdict | None, widest: float) -> float:
    """By what factor a candidate's harm may grow, taking the loss to grow in step, but trusting it no further."""
    spent = baseline.share_spent(verdict.cautious_score) if verdict else math.inf
    return min(max(_AIM / max(spent, 1e-9), 1 / widest), widest)
