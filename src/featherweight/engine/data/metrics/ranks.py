"""Spearman's correlation: of a model's scores with the labels, or with the original's scores."""

from __future__ import annotations

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.metrics.scorer import Evidence, Scorer, counterpart, describe_output, ratio


class Spearman(Scorer):
    """The first output is [pair, side, channel], or one number a row. A row's statistics: its score and its label.

    Ranks depend on all the rows, so unlike other scorers this one takes the rows themselves, and not their sum.
    """

    def __init__(self, evidence: Evidence) -> None:
        self._name, labels = next(iter(evidence.first)), evidence.labels
        if labels is None or labels.size != len(labels):
            raise InputError("Expected one score for each pair. Name their column with --label-column.")
        if len(np.unique(labels)) < 2:
            raise InputError(
                f"Expected pairs with different scores, found only {labels.flat[0]:g}. "
                "Add dissimilar pairs, or use --metric cosine."
            )

    def statistics(self, outputs: Arrays, reference: Arrays, labels: np.ndarray | None, size: int) -> np.ndarray:
        assert labels is not None
        output = counterpart(outputs, reference, self._name).astype(np.float64)
        if is_one_number_a_row(output, size):
            return np.stack([output.ravel(), labels.ravel()], axis=1)
        left, right = output.swapaxes(0, 1)
        with np.errstate(invalid="ignore", over="ignore"):
            cosines = ratio((left * right).sum(1), np.sqrt((left**2).sum(1) * (right**2).sum(1)))
        return np.stack([cosines, labels.ravel()], axis=1)

    def score(self, totals: np.ndarray) -> np.ndarray:
        """Of [row, statistic], or of one row."""
        lines = np.atleast_2d(totals)
        return self.resampled(lines, np.ones((1, len(lines))))[0]

    def resampled(self, lines: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The score of each sample, which takes each row so many times. `counts` is [sample, row]."""
        if not np.isfinite(lines).all():
            return np.full(len(counts), -np.inf)
        left, right = (_centred_ranks(column, counts) for column in lines.T)
        spreads = (counts * left**2).sum(1) * (counts * right**2).sum(1)
        return ratio((counts * left * right).sum(1), np.sqrt(spreads))


class RankAgreement(Spearman):
    """The first output is one number a row, as a reranker's is. A row's statistics: that number, and the original's."""

    def __init__(self, evidence: Evidence) -> None:
        self._name, output = next(iter(evidence.first.items()))
        if not is_one_number_a_row(output, evidence.size):
            raise InputError(
                f"Expected one number a row for rank_agreement, found {describe_output(self._name, output)}. "
                "Use --metric agreement for class scores, or --metric sqnr."
            )

    def statistics(self, outputs: Arrays, reference: Arrays, labels: np.ndarray | None, size: int) -> np.ndarray:
        return super().statistics(outputs, reference, reference[self._name], size)

    def resampled(self, lines: np.ndarray, counts: np.ndarray) -> np.ndarray:
        # Rows that all tie have no order to keep, and a score of 0 would let any model pass.
        if np.isfinite(lines).all() and (lines[:, 1] == lines[0, 1]).all():
            return np.full(len(counts), float(np.allclose(*lines.T)))
        return super().resampled(lines, counts)


def is_one_number_a_row(output: np.ndarray, rows: int) -> bool:
    return output.dtype.kind in "fiu" and output.size == rows and output.shape[:1] in ((), (rows,))


def _centred_ranks(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Ties share the mean of their ranks. One sort serves every sample."""
    _, place, ties = np.unique(values, return_inverse=True, return_counts=True)
    tied = np.add.reduceat(counts[:, np.argsort(values)], ties.cumsum() - ties, axis=1)
    return (tied.cumsum(1) - tied / 2)[:, place] - counts.sum(1, keepdims=True) / 2
