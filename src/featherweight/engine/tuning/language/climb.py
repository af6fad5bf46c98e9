"""Finds the cheapest rung within budget in a few trials, each of which corrects the scale of the predictions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from featherweight.engine.tuning.language.ladder import Rung

# A trial takes minutes, so a pass is bettered only this often, and only for a gain that a user would notice.
_TRIALS_FOR_GAIN, _LEAST_GAIN = 3, 0.015
_MARGIN = 0.06
_LARGEST_STEP = 4


def climb(ladder: Sequence[Rung], harm: float, attempt: Callable[[Rung], float], *, first_pass: bool = False) -> None:
    """Starts at the cheapest rung with at most that harm. `attempt` gives the share of the budget that one spends."""
    low, high, trials, misses = 0, len(ladder), 0, 0
    while low < high:
        index = next((index for index in range(low, high) if ladder[index].harm <= harm), high - 1)
        rung, has_passed = ladder[index], high < len(ladder)
        if has_passed and (trials >= _TRIALS_FOR_GAIN or rung.cost > (1 - _LEAST_GAIN) * ladder[high].cost):
            return
        share, trials = attempt(rung), trials + 1
        if share <= 1 and first_pass:
            return
        if share <= 1:
            high = index
        else:
            low, misses = index + 1, misses + 1
        # The margin doubles with each further miss, so that a budget which nothing meets is soon found out.
        aim = math.exp(-_MARGIN * 2 ** max(2 * misses - 2, 0))
        harm = rung.harm * aim / (max(share, 1 / _LARGEST_STEP) if math.isfinite(share) else _LARGEST_STEP)
