"""Accuracy, top-k, F1 and agreement."""

from __future__ import annotations

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.metrics.classifier import IGNORED, NO_ANSWER, Classifier
from featherweight.engine.data.metrics.scorer import Evidence, Scorer, ratio

_RIGHT, _WRONG = [1.0, 1.0], [0.0, 1.0]


class TopK(Scorer):
    """Accuracy if `k` is 1. A row's statistics: its right answers, and its answers that count."""

    def __init__(self, evidence: Evidence, k: int = 1) -> None:
        self._classifier = classifier = Classifier(evidence)
        self._k = k
        _classes_in_labels(classifier, evidence)
        if k > 1 and (not classifier.has_scores or (classifier.classes or 0) <= k):
            raise InputError(
                f"Expected scores for more than {k} classes to measure top-{k} accuracy, found "
                f"{classifier.description}. Use --metric accuracy."
            )

    def statistics(self, outputs: Arrays, reference: Arrays, labels: np.ndarray | None, size: int) -> np.ndarray:
        assert labels is not None
        targets = self._classifier.targets(labels, reference)
        counted = targets != IGNORED
        answers = self._classifier.answers(outputs, reference)
        right = answers == targets
        if self._k > 1:
            ranks = _ranks(self._classifier.scores(outputs, reference), np.where(counted, targets, 0))
            right = (ranks < self._k) & (answers != NO_ANSWER)
        return np.stack([(right & counted).sum(axis=1), counted.sum(axis=1)], axis=1)

    def score(self, totals: np.ndarray) -> np.ndarray:
        return ratio(totals[..., 0], totals[..., 1])

    def unseen_rows(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array([_RIGHT, _WRONG]), np.array([_WRONG, _RIGHT])


class Agreement(Scorer):
    """A row's statistics: the answers that equal the original's, and all its answers."""

    def __init__(self, evidence: Evidence) -> None:
        self._classifier = Classifier(evidence)

    def statistics(self, outputs: Arrays, reference: Arrays, labels: np.ndarray | None, size: int) -> np.ndarray:
        expected = self._classifier.answers(reference, reference)
        same, counted = self._classifier.answers(outputs, reference) == expected, expected != IGNORED
        return np.stack([(same & counted).sum(axis=1), counted.sum(axis=1)], axis=1)

    def score(self, totals: np.ndarray) -> np.ndarray:
        return ratio(totals[..., 0], totals[..., 1])

    def unseen_rows(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array([_RIGHT, _WRONG]), np.array([_RIGHT, _RIGHT])


class F1(Scorer):
    """Of class 1 if there are two classes, else the mean over the classes in the labels.

    A row's statistics: for each of those classes its right answers, then its answers, then its labels.
    """

    def __init__(self, evidence: Evidence) -> None:
        self._classifier = Classifier(evidence)
        self._classes = _classes_in_labels(self._classifier, evidence)
        if (self._classifier.classes or self._classes.max() + 1) <= 2:
            if 1 not in self._classes:
                raise InputError(
                    "Expected some labels of class 1, the positive class of F1, found only class 0. "
                    "Add positive rows, or use --metric accuracy."
                )
            self._classes = np.array([1])

    def statistics(self, outputs: Arrays, reference: Arrays, labels: np.ndarray | None, size: int) -> np.ndarray:
        assert labels is not None
        targets = self._classifier.targets(labels, reference)
        answers = np.where(targets == IGNORED, IGNORED, self._classifier.answers(outputs, reference))
        right = np.where(answers == targets, targets, IGNORED)
        return np.concatenate([self._counts(classes) for classes in (right, answers, targets)], axis=1)

    def _counts(self, classes: np.ndarray) -> np.ndarray:
        columns = np.searchsorted(self._classes, classes).clip(max=len(self._classes) - 1)
        counts = np.zeros((len(classes), len(self._classes)))
        np.add.at(counts, (np.arange(len(classes))[:, None], columns), self._classes[columns] == classes)
        return counts

    def score(self, totals: np.ndarray) -> np.ndarray:
        right, answered, labelled = np.split(totals, 3, axis=-1)
        return ratio(ratio(2 * right, answered + labelled).sum(axis=-1), (labelled > 0).sum(axis=-1))

    def unseen_rows(self) -> tuple[np.ndarray, np.ndarray]:
        share = np.full(len(self._classes), 1 / len(self._classes))
        # With one class that counts, a wrong answer goes to the class that does not.
        right, wrong = np.kron([1, 1, 1], share), np.kron([0, len(share) > 1, 1], share)
        return np.stack([right, wrong]), np.stack([wrong, right])


def _classes_in_labels(classifier: Classifier, evidence: Evidence) -> np.ndarray:
    """Checks every label against the model on the way."""
    if evidence.labels is None:
        raise InputError(
            "Expected labels for this metric, found none in the data. Add them, or use --metric agreement."
        )
    targets = classifier.targets(evidence.labels, evidence.first)
    classes = np.unique(targets[targets != IGNORED])
    if not classes.size:
        raise InputError(f"Expected labels to score, found only {IGNORED}, which is ignored. Use --metric agreement.")
    return classes


def _ranks(scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Ties go to the lower class, as with argmax; otherwise a constant output would always be right."""
    own = np.take_along_axis(scores, targets[..., None], axis=-1)
    earlier = np.arange(scores.shape[-1]) < targets[..., None]
    return ((scores > own) | ((scores == own) & earlier)).sum(axis=-1)
