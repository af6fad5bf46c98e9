"""Scores a written language model on held-out windows, beside the original."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.progress import Progress
from featherweight.engine.data.metrics import find_metric
from featherweight.engine.data.metrics.language import LOGITS, Divergence, Perplexity
from featherweight.engine.tuning.budget import Budget
from featherweight.engine.tuning.interval import PairedTally
from featherweight.engine.tuning.tallying import verdict_on
from featherweight.engine.tuning.verdict import Baseline, Verdict

SCORERS = {"perplexity": Perplexity(), "kl": Divergence()}


class Reference(Protocol):
    def last_states(self, window: np.ndarray) -> np.ndarray: ...

    def logits(self, window: np.ndarray, last_states: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Scores:
    verdict: Verdict
    perplexity: float
    kl: float


class TextJudge:
    """The original's logits would take gigabytes, so they are made again from its last block's output."""

    def __init__(self, original: Reference, windows: np.ndarray, budget: Budget, progress: Progress) -> None:
        self._original, self._windows, self._budget, self._progress = original, windows, budget, progress
        self._scorer, self._states, lines = SCORERS[budget.name], [], []
        for window in progress.track(windows, "Scoring the original", len(windows)):
            self._states.append(original.last_states(window))
            logits = original.logits(window, self._states[-1])
            lines.append(self._line(window, logits, logits))
        self._lines = np.array(lines)
        scores = _scores(self._lines)
        self.original = Scores(Verdict(scores[budget.name], True, len(windows)), **scores)
        if not math.isfinite(self.original.perplexity):
            raise InputError("The original's perplexity on this text is not finite. Check that it runs in torch.")
        score = self.original.verdict.score
        if not budget.allows(score, score):
            raise InputError(f"The original's {budget.name} is {score:.4g}, which misses --min-score. Raise that.")
        description = budget.description if budget.min_score != math.inf else f"none: the best {budget.name} that fits"
        self.baseline = Baseline(budget.name, False, score, budget.limit(score), description, len(windows))

    def nats(self, score: float) -> float:
        """What a score loses per token. Both metrics grow so, about as the predicted harm does."""
        return score if self._budget.name == "kl" else math.log(max(score, 1e-30) / self.baseline.score)

    def judge(self, logits_of: Callable[[np.ndarray], np.ndarray]) -> Scores:
        rows = self._progress.track(zip(self._windows, self._states, strict=True), "Scoring", len(self._windows))
        lines = np.array([self._line(x, logits_of(x), self._original.logits(x, states)) for x, states in rows])
        scores, tally, budget = _scores(lines), PairedTally(self._scorer), self._budget
        tally.add(self._lines, lines)
        span = find_metric(budget.name).span
        return Scores(verdict_on(scores[budget.name], tally, budget, self.baseline.score, span), **scores)

    def _line(self, window: np.ndarray, logits: np.ndarray, reference: np.ndarray) -> np.ndarray:
        return self._scorer.statistics({LOGITS: logits[None]}, {LOGITS: reference[None]}, window[None], 1)[0]


def _scores(lines: np.ndarray) -> dict[str, float]:
    return {name: float(scorer.score(lines.sum(0))) for name, scorer in SCORERS.items()}
