"""Scores written models by a user's evaluator."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path

from featherweight.engine.core.errors import InputError
from featherweight.engine.data.metrics.custom import as_number
from featherweight.engine.tuning.budget import Budget
from featherweight.engine.tuning.verdict import Baseline, Verdict


class FunctionJudge:
    """Believes a user's evaluator, which is called once per model. What it raises reaches the user unchanged."""

    def __init__(self, score: Callable[[Path], float], budget: Budget) -> None:
        self.budget = budget
        self.warnings: list[str] = []
        self._score = score
        self._original_score: float | None = None

    def check(self, original: Path) -> None:
        """Does nothing: evaluators may count their calls, and the first must be the baseline."""

    def baseline(self, original: Path) -> Baseline:
        value = self._score(original)
        self._original_score = as_number(value)
        if not math.isfinite(self._original_score):
            raise InputError(f"Expected the evaluator to return one finite number, found {value!r:.80}.")
        return self.budget.baseline(self._original_score, 0)

    def judge(self, candidate: Path, among: int = 0, *, here: bool = False) -> Verdict:
        assert self._original_score is not None, "baseline() comes first"
        score = as_number(self._score(candidate))
        if math.isnan(score):
            return Verdict(-math.inf if self.budget.higher_is_better else math.inf, False)
        return Verdict(score, self.budget.allows(score, self._original_score))
