"""Chooses the blocks to prune from their scores."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

TOLERANCE = 0.005
"""How far from its target a sparsity may land."""

_ROUNDOFF = 1e-9
_INFINITY_BITS = 0x7F800000


@dataclass(frozen=True)
class Extent:
    """The blocks of one layer, or the units of one group of channels."""

    count: int
    size: int
    """Of the whole layer, in whatever sparsity is a share of."""
    cost: int
    """What pruning one block takes from the size."""
    multiple: int = 1
    """A layer that is pruned at all keeps a multiple of this many blocks."""
    fewest: int = 0
    """How many blocks stay, whatever the limits."""

    def blocks(self, sparsity: float) -> float:
        return sparsity * self.size / self.cost

    def most(self, sparsity: float) -> int:
        return self.down(min(self.blocks(sparsity), self.count - self.fewest))

    def down(self, blocks: float) -> int:
        """The most that can be pruned, up to that many."""
        kept = max(0, self.count - math.floor(blocks + _ROUNDOFF))
        return max(0, self.count - math.ceil(kept / self.multiple) * self.multiple)

    def up(self, blocks: float) -> int:
        pruned = min(self.count, math.ceil(blocks - _ROUNDOFF))
        return self.count - (self.count - pruned) // self.multiple * self.multiple if pruned > 0 else 0


@dataclass(frozen=True)
class Limits:
    """On each layer's sparsity."""

    least: float = 0.0
    most: float = 1.0
    is_local: bool = False
    """Each layer is brought to the target, instead of all being ranked together."""

    def reach(self, extents: Sequence[Extent]) -> float:
        """The highest sparsity that these limits allow."""
        return sparsity_of(extents, [x.most(self.most) for x in extents])


def sparsity_of(extents: Sequence[Extent], counts: Sequence[int]) -> float:
    return _cost(extents, counts) / max(1, sum(x.size for x in extents))


def choose(
    extents: Sequence[Extent],
    scores: Sequence[np.ndarray],
    pruned: Sequence[np.ndarray],
    target: float,
    limits: Limits,
) -> list[np.ndarray]:
    """For each layer, which blocks are pruned: those that were, and then the lowest. No score is negative."""
    ranked = [
        np.where(gone, np.float32(-1), np.nan_to_num(score.astype(np.float32, copy=False)))
        for score, gone in zip(scores, pruned, strict=True)
    ]
    ordered = [np.sort(score) for score in ranked]
    before = [int(gone.sum()) for gone in pruned]
    most = [max(x.most(limits.most), n) for x, n in zip(extents, before, strict=True)]
    least = _clip([x.up(x.blocks(min(limits.least, target))) for x in extents], before, most)
    if limits.is_local:
        below = _clip([x.down(x.blocks(target)) for x in extents], least, most)
        above = _clip([x.up(x.blocks(target)) for x in extents], least, most)
        counts = [a if x.blocks(target) <= (a + b) / 2 else b for x, a, b in zip(extents, below, above, strict=True)]
        if abs(sparsity_of(extents, counts) - target) > TOLERANCE:  # the layers' rounding errors add up
            counts = _fill(extents, ordered, target, below, above)
    else:
        counts = _fill(extents, ordered, target, _below_threshold(extents, ordered, target, least, most), most)
    return [_lowest(*layer) for layer in zip(ranked, ordered, counts, strict=True)]


def _below_threshold(
    extents: Sequence[Extent], ordered: Sequence[np.ndarray], target: float, least: list[int], most: list[int]
) -> list[int]:
    """The counts under one threshold for all layers, at or just short of the target."""
    budget = target * sum(x.size for x in extents)

    def below(bits: int) -> list[int]:
        threshold = np.uint32(bits).view(np.float32)
        return _clip([int(np.searchsorted(scores, threshold)) for scores in ordered], least, most)

    # Floats from zero up are ordered as their bits are.
    bits = max(0, bisect.bisect_right(range(_INFINITY_BITS), budget, key=lambda x: _cost(extents, below(x))) - 1)
    low, high = below(bits), below(bits + 1)
    # Layers share the blocks that tie at the threshold, so that none is emptied for coming first.
    share = min(1, max(0, budget - _cost(extents, low)) / max(1, _cost(extents, high) - _cost(extents, low)))
    return _clip([x.down(a + share * (b - a)) for x, a, b in zip(extents, low, high, strict=True)], least, most)


def _fill(
    extents: Sequence[Extent], ordered: Sequence[np.ndarray], target: float, counts: list[int], most: list[int]
) -> list[int]:
    """Adds the lowest blocks that bring the target nearer. A block that is too large gives way to smaller ones."""
    counts, size = list(counts), sum(x.size for x in extents)
    slack = 0.9 * TOLERANCE * size
    while (gap := target * size - _cost(extents, counts)) > 0:
        steps = {i: x.up(counts[i] + 1) for i, x in enumerate(extents) if counts[i] < most[i]}
        costs = {i: (count - counts[i]) * extents[i].cost for i, count in steps.items()}
        queue = sorted(steps, key=lambda i: ordered[i][counts[i] : steps[i]].mean(dtype=np.float64))
        nearer = [i for i in (queue[:1] if gap <= slack else queue) if costs[i] < 2 * gap]
        if not nearer:
            break
        chosen = next((i for i in nearer if costs[i] <= gap + slack), min(nearer, key=costs.__getitem__))
        counts[chosen] = steps[chosen]
    return counts


def _lowest(scores: np.ndarray, ordered: np.ndarray, count: int) -> np.ndarray:
    if not count:
        return np.zeros(len(scores), bool)
    chosen = scores < ordered[count - 1]
    ties, wanted = np.flatnonzero(scores == ordered[count - 1]), count - int(chosen.sum())
    chosen[ties[np.arange(wanted) * len(ties) // wanted]] = True  # spread out, so that ties empty no row
    return chosen


def _cost(extents: Sequence[Extent], counts: Sequence[int]) -> int:
    return sum(x.cost * count for x, count in zip(extents, counts, strict=True))


def _clip(counts: Sequence[int], least: Sequence[int], most: Sequence[int]) -> list[int]:
    return [min(max(count, low), high) for count, low, high in zip(counts, least, most, strict=True)]
