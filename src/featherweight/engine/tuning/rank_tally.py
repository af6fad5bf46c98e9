"""The paired bootstrap for a score of ranks, which is no sum over rows."""

from __future__ import annotations

import numpy as np

from featherweight.engine.data.metrics import Scorer
from featherweight.engine.data.metrics.ranks import Spearman
from featherweight.engine.tuning.interval import PairedTally, Spread

_RESAMPLES, _CHUNK_NUMBERS = 4000, 500_000


def tally_for(scorer: Scorer) -> PairedTally:
    return RankTally(scorer) if isinstance(scorer, Spearman) else PairedTally(scorer)


class RankTally(PairedTally):
    """Keeps four numbers for every row, and ranks each draw afresh."""

    scorer: Spearman

    def __init__(self, scorer: Spearman) -> None:
        super().__init__(scorer)
        self._batches: list[np.ndarray] = []

    def add(self, original: np.ndarray, candidate: np.ndarray) -> None:
        self._batches.append(np.stack([original, candidate]))
        self.rows += len(original)

    @property
    def score(self) -> float:
        return float(self.scorer.score(self._lines[1]))

    @property
    def difference(self) -> float:
        return self.score - float(self.scorer.score(self._lines[0]))

    @property
    def _lines(self) -> np.ndarray:
        return np.concatenate(self._batches, axis=1)

    def spread(self, tail: float) -> Spread:
        (original, candidate), random, draws = self._lines, np.random.default_rng(0), []
        step = max(1, _CHUNK_NUMBERS // self.rows)
        for start in range(0, _RESAMPLES, step):
            counts = random.multinomial(self.rows, np.full(self.rows, 1 / self.rows), min(step, _RESAMPLES - start))
            draws.append(self.scorer.resampled(candidate, counts) - self.scorer.resampled(original, counts))
        low, high = np.quantile(np.concatenate(draws) - self.difference, [tail, 1 - tail]).tolist()
        below, above = max(-low, 0.0), max(high, 0.0)
        return Spread(below, above, below, above)
