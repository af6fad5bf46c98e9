"""What a judge says of a candidate."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class ClassChange:
    label: str
    rows: int
    before: float
    after: float
    """The share of the class's rows that are right (without labels: that keep the original's answer)."""


@dataclass(frozen=True)
class RowChange:
    row: str
    label: str | None
    before: str | None
    after: str | None
    """The predicted classes, if the model is a classifier."""
    sqnr_db: float


@dataclass(frozen=True)
class Verdict:
    score: float
    within_budget: bool
    rows: int = 0
    """How many rows were scored; 0 if the judge is a user's function."""
    interval: tuple[float, float] | None = None
    """95% confidence interval of the score, from paired per-row differences with the original."""
    stopped_early: bool = False
    rows_needed: int | None = None
    """Set if the interval straddles the budget's limit: about how many rows would settle it."""
    classes: list[ClassChange] = field(default_factory=list)
    changed_rows: list[RowChange] = field(default_factory=list)
    expected: float | None = None
    """If the judge was asked for caution: the score to expect on new rows, allowing for the candidates tried."""
    other_cpus: list[str] = field(default_factory=list)
    """The CPUs unlike this machine's that ran some of the rows."""
    elsewhere: float | None = None
    """The score that such CPUs gave, if this one was taken here to verify it."""

    @property
    def cautious_score(self) -> float:
        return self.score if self.expected is None else self.expected


@dataclass(frozen=True)
class Baseline:
    metric: str
    higher_is_better: bool
    score: float
    """The original's score."""
    limit: float
    """The worst score that is within budget."""
    description: str
    """The budget in words, such as "accuracy within 1% of the original's"."""
    rows: int = 0

    def gain(self, score: float, over: float) -> float:
        return score - over if self.higher_is_better else over - score

    def share_spent(self, score: float) -> float:
        """What a model with that score loses, over what the budget allows."""
        if self.metric == "sqnr":
            return 10 ** (min(self.limit - score, 1000) / 10)
        lost, allowed = self.gain(self.score, over=score), self.gain(self.score, over=self.limit)
        return lost / allowed if allowed > 0 else math.inf if lost > 0 else 0.0


class Judge(Protocol):
    def baseline(self, original: Path) -> Baseline:
        """Scores the original. Called once, before any candidate."""

    def judge(self, candidate: Path, among: int = 0, *, here: bool = False) -> Verdict:
        """Loads, runs and scores a written model. If it is one `among` several that spend the budget, with caution.

        `here` keeps the work on this machine.
        """
