"""The scores of standard tasks: GLUE, and click prediction."""

from __future__ import annotations

from typing import Any

import numpy as np

from featherweight.config import checks
from featherweight.engine.core.errors import InputError
from featherweight.engine.data.metrics.classifier import IGNORED
from featherweight.metric.built_in import Accuracy, BuiltIn
from featherweight.metric.forms import label_rows, main_output


class _OfAllRows(BuiltIn):
    """Keeps every row, since ranks and correlations are no sums over batches."""

    def reset(self) -> None:
        self._outputs: list[np.ndarray] = []
        self._labels: list[np.ndarray] = []

    def update(self, preds: Any, labels: Any) -> None:
        output = np.atleast_1d(main_output(preds, labels))
        targets = label_rows(labels, len(output))
        if targets.size != len(output) or targets.dtype.kind not in "fiub":
            found = f"{targets.dtype}{list(targets.shape)}"
            raise InputError(f"Expected one number as each row's label for {type(self).__name__}, found {found}.")
        self._outputs.append(output.reshape(len(output), -1).copy())
        self._labels.append(targets.flatten())

    def result(self) -> float:
        return self._score(np.concatenate(self._outputs), np.concatenate(self._labels)) if self._outputs else 0.0

    def _score(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        raise NotImplementedError


class GLUE(_OfAllRows):
    """Matthews' correlation for cola, the mean of Pearson's and Spearman's for sts-b, and otherwise accuracy."""

    def __init__(self, task: str = "mrpc") -> None:
        super().__init__()
        self.task = checks.one_of("mrpc", "qqp", "qnli", "rte", "sts-b", "cola", "mnli", "wnli", "sst-2")("task", task)

    def _score(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        if self.task == "sts-b":
            if outputs.shape[1] != 1:
                raise InputError(f"Expected one similarity per row for sts-b, found {outputs.shape[1]} values.")
            return (_correlation(outputs[:, 0], labels) + _correlation(_ranks(outputs[:, 0]), _ranks(labels))) / 2
        accuracy = _accuracy(outputs, labels)
        if self.task != "cola":
            return accuracy.result()
        _check_two_classes(outputs, labels, "cola")
        answers, counted = accuracy.answers(), labels != IGNORED
        # For two classes, Matthews' correlation is Pearson's.
        return _correlation(answers[counted] == 1, labels[counted])


class ROC(_OfAllRows):
    """Despite the name, 2.x gives the accuracy, so that is the default. `score="auc"` is the area under the curve."""

    def __init__(self, task: str = "dlrm", *, score: str = "accuracy") -> None:
        super().__init__()
        self.task = checks.one_of("dlrm", "dien", "wide_deep")("task", task)
        self.score = checks.one_of("accuracy", "auc")("score", score)

    def _score(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        _check_two_classes(outputs, labels, "ROC")
        if self.score == "accuracy":
            return _accuracy(outputs, labels).result()
        outputs, is_positive = outputs[labels != IGNORED].astype(np.float64), labels[labels != IGNORED] == 1
        positives, negatives = int(is_positive.sum()), int((~is_positive).sum())
        if not positives or not negatives:
            raise InputError("Expected labels of both classes for the area under the ROC curve, found only one.")
        ranks = _ranks(outputs[:, 0] if outputs.shape[1] == 1 else outputs[:, 1] - outputs[:, 0])
        # The share of (positive, negative) pairs that are in the right order.
        return float(ranks[is_positive].mean() - (positives + 1) / 2) / negatives


def _accuracy(outputs: np.ndarray, labels: np.ndarray) -> Accuracy:
    accuracy = Accuracy()
    accuracy.update(outputs, labels)
    return accuracy


def _check_two_classes(outputs: np.ndarray, labels: np.ndarray, name: str) -> None:
    if outputs.shape[1] > 2 or not np.isin(labels, (0, 1, IGNORED)).all():
        raise InputError(
            f"Expected one or two scores per row and labels of 0 or 1 for {name}, found {outputs.shape[1]} and "
            f"labels from {labels.min():g} to {labels.max():g}. For more classes, use the metric Accuracy."
        )


def _ranks(values: np.ndarray) -> np.ndarray:
    from scipy.stats import rankdata  # takes most of a second to import

    return rankdata(values)


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """0 if either is constant."""
    pair = np.array([first, second], dtype=np.float64)
    return 0.0 if not pair.size or (np.ptp(pair, axis=1) == 0).any() else float(np.corrcoef(pair).flat[1])
