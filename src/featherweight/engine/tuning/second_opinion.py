"""Applies `caution` to a classifier's outputs on the scored rows, and on unlabelled rows that nothing else has seen."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.metrics.classifier import IGNORED, Classifier
from featherweight.engine.tuning.caution import Confidence, Estimate, estimate_loss

Run = Callable[[Sequence[Arrays]], Iterable[Arrays]]
"""A model's outputs for each batch."""


class SecondOpinion:
    def __init__(
        self, classifier: Classifier, outputs: Iterable[Arrays], labels: np.ndarray, spare: Sequence[Arrays], run: Run
    ) -> None:
        """`outputs` and `run` are the original's."""
        self._classifier, self._spare, outputs = classifier, spare, list(outputs)
        targets = classifier.targets(labels, outputs[0])[:, 0]
        self._counted = targets != IGNORED
        self._targets, self._scores = targets[self._counted], self._scores_of(outputs)[self._counted]
        self._spare_scores = self._scores_of(run(spare)) if spare else None
        self._confidence = Confidence.fitted(self._scores, self._targets)

    def estimate(self, answers: np.ndarray, run: Run) -> Estimate:
        """`answers` are the candidate's on the scored rows, and `run` is its own."""
        answers, unlabelled = answers[self._counted], np.empty(0)
        seen = (self._scores.argmax(1) == self._targets).astype(float) - (answers == self._targets)
        if self._spare_scores is not None:
            found = np.concatenate([self._classifier.answers(x, x)[:, 0] for x in run(self._spare)])
            unlabelled = self._confidence.expected_losses(self._spare_scores, found)
        return estimate_loss(seen, self._confidence.expected_losses(self._scores, answers), unlabelled)

    def _scores_of(self, outputs: Iterable[Arrays]) -> np.ndarray:
        return np.concatenate([self._classifier.scores(batch, batch)[:, 0] for batch in outputs])
