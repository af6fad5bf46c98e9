"""A score to choose by. A small labelled set flatters the candidate that is picked on it, and this does not.

Of a classifier's rows, only those whose answer changed say anything about a candidate's loss, and they are few. But
the original's confidence, calibrated on all the labels, says what any changed answer should cost, with or without a
label. The two estimates are weighed by their precision, and a margin allows for the number of candidates tried.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, ndtri

# How far off the expected loss may be for reasons other than sampling, as a share of itself.
_MODEL_ERROR = 0.35
# Candidates of one search share most of their errors. This part of each is taken to be its own.
_OWN_ERROR = 0.5
_SAME_KIND_OF_ROWS = 2
# The spread of the power's logarithm about 0 before any label is seen, and its bounds.
_POWER_SPREAD, _POWERS = 0.5, (-1, 1.5)
_FIRST_STEPS = {"initial_simplex": [[0, 0], [1, 0], [0, 0.5]], "xatol": 1e-2}


@dataclass(frozen=True)
class Estimate:
    loss: float
    error: float
    """One standard error."""

    def cautious(self, candidates: int) -> float:
        """With the luck to be expected in the luckiest of so many (Blom's approximation) added back."""
        return self.loss + _OWN_ERROR * self.error * float(ndtri((candidates - 0.375) / (candidates + 0.25)))


@dataclass(frozen=True)
class Confidence:
    """Turns the original's scores, which are [row, class], into the chance that each class is right.

    A class's log-odds against the first are a power of the gap between their logits. One temperature would not do:
    a model whose logits saturate is right no more than half the time on any row that it is not sure of.
    """

    are_probabilities: bool
    usual_gap: float
    odds: float
    """The log-odds at the usual gap."""
    power: float

    @classmethod
    def fitted(cls, scores: np.ndarray, labels: np.ndarray) -> Confidence:
        are_probabilities = bool(scores.min() >= 0 and np.allclose(scores.sum(1), 1, atol=1e-2))
        usual_gap = float(np.median(np.sort(_gaps(scores, are_probabilities))[:, :2].sum(1))) or 1.0

        def surprise(logs: np.ndarray) -> float:
            chances = cls(are_probabilities, usual_gap, *np.exp(logs))._logs(scores)[np.arange(len(labels)), labels]
            return float(((logs[1] / _POWER_SPREAD) ** 2 / 2 - chances.sum()) / len(labels))

        found = minimize(surprise, np.zeros(2), method="Nelder-Mead", bounds=[(-7, 7), _POWERS], options=_FIRST_STEPS)
        return cls(are_probabilities, usual_gap, *np.exp(found.x).tolist())

    def expected_losses(self, scores: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """Row by row, for giving these answers in place of the original's. A negative answer is no answer."""
        chances = np.exp(self._logs(scores))
        return chances.max(1) - np.where(answers < 0, 0, chances[np.arange(len(answers)), answers])

    def _logs(self, scores: np.ndarray) -> np.ndarray:
        return log_softmax(-self.odds * (_gaps(scores, self.are_probabilities) / self.usual_gap) ** self.power, axis=1)


def _gaps(scores: np.ndarray, are_probabilities: bool) -> np.ndarray:
    logits = (np.log(np.maximum(scores, 1e-30)) if are_probabilities else scores).astype(np.float64)
    return logits.max(1, keepdims=True) - logits


def estimate_loss(seen: np.ndarray, expected: np.ndarray, unlabelled: np.ndarray) -> Estimate:
    """Each has a loss per row: `seen` and `expected` for the labelled rows, and the last expected for other rows."""
    labelled, modelled = _mean(seen), _mean(expected)
    if len(unlabelled):
        # Rows that the model was trained on change less than those it will meet, and then say nothing.
        other = _mean(unlabelled)
        if modelled.loss - other.loss < _SAME_KIND_OF_ROWS * math.hypot(modelled.error, other.error):
            modelled = _mean(np.concatenate([expected, unlabelled]))
    return _combined([labelled, Estimate(modelled.loss, math.hypot(modelled.error, _MODEL_ERROR * modelled.loss))])


def _mean(losses: np.ndarray) -> Estimate:
    """One more changed row is allowed for, so that no rows make it certain."""
    spread = float(np.square(losses - losses.mean()).sum())
    return Estimate(float(losses.mean()), math.sqrt(spread + 1) / len(losses))


def _combined(estimates: Sequence[Estimate]) -> Estimate:
    weights = [estimate.error**-2 for estimate in estimates]
    return Estimate(float(np.average([x.loss for x in estimates], weights=weights)), sum(weights) ** -0.5)
