"""What fewer tokens save, from the times of two files: one that merges once, and one that merges everywhere."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from featherweight.engine.core.graph import Graph, Merge
from featherweight.engine.methods.token_shares import PERCENTS
from featherweight.engine.tuning.allocation import Merging

# Of the time of the work between two places. No merge is free, whatever noise says.
_LEAST_TOLL = 0.02


def token_trials(merges: Sequence[Merge]) -> list[dict[str, int]]:
    if not merges:
        return []
    return [{merges[0].name: 50}, dict(zip((merge.name for merge in merges), PERCENTS[1:], strict=False))]


def token_savings(
    merges: Sequence[Merge], graph: Graph, times: Sequence[float]
) -> tuple[dict[str, dict[int, float]], Merging]:
    """`times` are those of `token_trials`, as shares of the time with every token.

    They give two numbers: how far time follows work, which on short texts is not far, and what a merge costs.
    """
    if not merges:
        return {}, Merging()
    later = {x.name: sum(graph.layers[name].work for name in x.later) / graph.work for x in merges}
    terms = []
    for trial in token_trials(merges):
        steps = list(zip(trial, pairwise(percent / 100 for percent in (100, *trial.values())), strict=True))
        terms.append([sum(later[name] * (had - kept) for name, (had, kept) in steps), -sum(x[0] for _, x in steps)])
    saved = 1 - np.array(times)
    toll = max(float(np.linalg.lstsq(terms, saved, rcond=None)[0][1]), _LEAST_TOLL / (len(merges) + 1))
    follows = float(np.clip((saved[0] + toll) / terms[0][0], 0, 1))
    savings = {name: {x: follows * share * (1 - x / 100) for x in PERCENTS} for name, share in later.items()}
    return savings, Merging(list(later), {x: 1 - follows * (1 - x / 100) for x in PERCENTS}, toll)
