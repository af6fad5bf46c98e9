"""How sure a score is: a paired bootstrap over the rows' statistics."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from featherweight.engine.data.metrics import Scorer

_RESAMPLES = 4000
_CHUNK_NUMBERS = 500_000
_MOST_GROUPS, _FEWEST_GROUPS = 1000, 100


class PairedTally:
    """The original's and a candidate's statistics on the same rows.

    Rows are dealt in turn into a bounded number of groups. Sums of independent rows are independent, so resampling
    groups is as good as resampling rows, and neither time nor memory grows with the data.
    """

    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer
        self.rows = 0
        self._groups = np.zeros((0, 2, 0))

    def add(self, original: np.ndarray, candidate: np.ndarray) -> None:
        size, width = original.shape
        if not self.rows:
            self._groups = np.zeros((min(max(_CHUNK_NUMBERS // width, _FEWEST_GROUPS), _MOST_GROUPS), 2, width))
        groups = (self.rows + np.arange(size)) % len(self._groups)
        np.add.at(self._groups, groups, np.stack([original, candidate], axis=1))
        self.rows += size

    @property
    def score(self) -> float:
        """The candidate's."""
        return float(self.scorer.score(self._groups[:, 1].sum(axis=0)))

    @property
    def difference(self) -> float:
        """The candidate's score minus the original's, on the rows so far."""
        return float(self._difference(self._groups.sum(axis=0)))

    def _difference(self, totals: np.ndarray) -> np.ndarray:
        scores = self.scorer.score(totals)
        return scores[..., 1] - scores[..., 0]

    def spread(self, tail: float) -> Spread:
        """How far the difference may be off, with a chance of `tail` on each side. The score must be finite."""
        groups = self._groups[: self.rows]
        count = len(groups)
        random = np.random.default_rng(0)
        unseen = self.scorer.unseen_rows()
        step = max(1, _CHUNK_NUMBERS // max(count, groups[0].size))
        plain, worst, best = [], [], []
        for start in range(0, _RESAMPLES, step):
            size = min(step, _RESAMPLES - start)
            picks = random.integers(count, size=(size, count)) + count * np.arange(size)[:, None]
            weights = np.bincount(picks.ravel(), minlength=size * count).reshape(size, count)
            totals = np.tensordot(weights.astype(np.float64), groups, axes=1)
            plain.append(self._difference(totals))
            if unseen:
                # A bootstrap cannot draw what the rows never showed. One extreme row of exponential weight adds it:
                # with no changed row among n, that gives the exact binomial bound of about 3.7 / n.
                weight = random.exponential(size=(size, 1, 1))
                worst.append(self._difference(totals + weight * unseen[0]))
                best.append(self._difference(totals + weight * unseen[1]))

        def margin(draws: list[np.ndarray], sign: int) -> float:
            return max(0.0, float(np.quantile(sign * (np.concatenate(draws) - self.difference), 1 - tail)))

        return Spread(margin(worst or plain, -1), margin(best or plain, 1), margin(plain, -1), margin(plain, 1))


@dataclass(frozen=True)
class Spread:
    """Distances from a score down and up to its bounds."""

    below: float
    above: float
    seen_below: float
    seen_above: float
    """The same from resampling alone, without the allowance for rows of a kind not seen."""

    def rows_needed(self, rows: int, score: float, limit: float) -> int:
        """About how many rows would shrink the interval until it clears the limit, if the score stays."""
        margin, seen = (self.below, self.seen_below) if score >= limit else (self.above, self.seen_above)
        if margin == 0:
            margin, seen = max((self.below, self.seen_below), (self.above, self.seen_above))
        # No amount of data settles a score that sits on the limit, so the answer is capped.
        gap = max(abs(score - limit), margin / 30)
        # With r times the rows, the resampled part shrinks by the root of r, and the allowance by r.
        root = (seen + math.sqrt(seen**2 + 4 * gap * max(margin - seen, 0))) / (2 * gap)
        needed = max(rows * root**2, rows + 1)
        unit = 10 ** max(0, int(math.log10(needed)) - 1)
        return math.ceil(needed / unit) * unit
