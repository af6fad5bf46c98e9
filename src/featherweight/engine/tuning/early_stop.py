"""Gives up on a candidate once its first rows show that it will miss the budget."""

from __future__ import annotations

import math

from featherweight.engine.tuning.budget import Budget
from featherweight.engine.tuning.interval import PairedTally

FIRST_LOOK = 32
RISK = 0.005
"""The chance of stopping a candidate that would have just passed, over all the looks together."""


class EarlyStop:
    """Looks at 32, 64, 128... of the `rows`, which must come in random order. Serves one candidate."""

    def __init__(self, budget: Budget, original_score: float, rows: int) -> None:
        self._budget = budget
        self._original_score = original_score
        self._rows = rows
        self._looks = [look for doubling in range(32) if (look := FIRST_LOOK << doubling) <= 0.75 * rows]
        self._tail = RISK / max(1, len(self._looks))

    def is_hopeless(self, tally: PairedTally) -> bool:
        if tally.rows >= self._rows or not self._looks or tally.rows < self._looks[0]:
            return False
        self._looks = [look for look in self._looks if look > tally.rows]
        estimate = self._original_score + tally.difference
        if not math.isfinite(estimate):
            return True
        if self._budget.allows(estimate, self._original_score):
            return False
        spread = tally.spread(self._tail)
        hope = spread.above if self._budget.higher_is_better else -spread.below
        if tally.scorer.unseen_rows() is None:
            hope *= 2  # Energies are heavy-tailed, and a bootstrap of a few rows underrates them.
        # The question is the score on these very rows, of which a part is already known.
        hope *= math.sqrt(1 - tally.rows / self._rows)
        return not self._budget.allows(estimate + hope, self._original_score)
