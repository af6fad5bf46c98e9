"""Picks, from many texts, those whose lengths are like the ones that the model will meet."""

from __future__ import annotations

import numpy as np

_BINS = 8


def likeliest_first(lengths: np.ndarray, wanted: np.ndarray, count: int) -> np.ndarray:
    """An order of the rows. The first `count` are as like `wanted` as the rows allow, and both parts are shuffled."""
    edges = np.unique(np.quantile(wanted, np.linspace(0, 1, _BINS + 1)[:-1]))
    bins, random = np.digitize(lengths, edges), np.random.default_rng(0)
    # One more row in each bin, so that no length is ruled out.
    had, needed = (np.bincount(x, minlength=len(edges) + 1) + 1 for x in (bins, np.digitize(wanted, edges)))
    order = np.argsort(random.exponential(size=len(lengths)) * (had / needed)[bins])
    return np.concatenate([random.permutation(part) for part in (order[:count], order[count:])])
