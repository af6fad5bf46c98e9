"""Turns a candidate's outputs into a verdict, by a metric that adds up row by row."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.metrics import Scorer
from featherweight.engine.tuning.answers import Answered
from featherweight.engine.tuning.budget import Budget
from featherweight.engine.tuning.early_stop import EarlyStop
from featherweight.engine.tuning.interval import PairedTally
from featherweight.engine.tuning.rank_tally import tally_for
from featherweight.engine.tuning.verdict import Verdict


def tallied(
    results: Iterable[tuple[Answered, Arrays]],
    scorer: Scorer,
    budget: Budget,
    original: float,
    rows: int,
    span: tuple[float, float],
) -> Verdict:
    """Each batch comes with the original's outputs. `span` is the least and the most that a score can be."""
    tally, stop = tally_for(scorer), EarlyStop(budget, original, rows)
    for (outputs, labels, size), reference in results:
        tally.add(*(scorer.statistics(x, reference, labels, size) for x in (reference, outputs)))
        if stop.is_hopeless(tally):
            estimate = float(np.clip(original + tally.difference, *span))
            return Verdict(estimate, False, tally.rows, stopped_early=True)
    return verdict_on(tally.score, tally, budget, original, span)


def verdict_on(score: float, tally: PairedTally, budget: Budget, original: float, span: tuple[float, float]) -> Verdict:
    """On the score of a tally that has every row."""
    if not math.isfinite(score):
        return Verdict(score, False, tally.rows)
    spread, (least, most) = tally.spread(0.025), span
    interval = float(max(score - spread.below, least)), float(min(score + spread.above, most))
    straddles = budget.allows(interval[0], original) != budget.allows(interval[1], original)
    needed = spread.rows_needed(tally.rows, score, budget.limit(original)) if straddles else None
    return Verdict(score, budget.allows(score, original), tally.rows, interval, rows_needed=needed)
