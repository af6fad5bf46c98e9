"""What a judge says of a candidate."""

from __future__ import annotations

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


class Judge(Protocol):
    def baseline(self, original: Path) -> Baseline:
        """Scores the original. Called once, before any candidate."""

    def judge(self, candidate: Path) -> Verdict:
        """Loads, runs and scores a written model."""
