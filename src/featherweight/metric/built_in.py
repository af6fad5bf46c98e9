"""The built-in metrics. Those for classifiers are the engine's, so that every door gives the same score."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np

from featherweight.config import checks
from featherweight.engine.core.errors import InputError
from featherweight.engine.data.metrics import Evidence, Scorer, classification
from featherweight.engine.data.metrics.classifier import Classifier
from featherweight.engine.data.readers.items import is_tensor, to_numpy
from featherweight.metric.base import BaseMetric

_PREDS = "preds"


class BuiltIn(BaseMetric):
    """Scores 0 until it is updated."""

    higher_is_better: ClassVar[bool] = True
    compare_label = True
    """If False, `update` is given the float model's outputs in place of the labels."""

    def __init__(self) -> None:
        self.reset()


class _Mean(BuiltIn):
    def reset(self) -> None:
        self._total, self._count = 0.0, 0

    def result(self) -> float:
        return self._total / max(self._count, 1)

    def _add(self, total: float, count: int) -> None:
        self._total += float(total)
        self._count += int(count)


class TopK(_Mean):
    def __init__(self, k: int = 1) -> None:
        super().__init__()
        self.k = checks.whole(1)("k", k)

    def update(self, preds: Any, labels: Any) -> None:
        scores = np.atleast_2d(_array(preds)).astype(np.float64)
        if scores.shape[1:] == (1,):
            raise InputError("Expected a score for each class for topk, found one column. Use the metric Accuracy.")
        self._add(*_totals(partial(classification.TopK, k=self.k), scores, _by_row(labels, len(scores)))[1])


class _OfAnswers(BuiltIn):
    """Scores at the end, since no one batch shows which classes occur, or whether a column holds logits."""

    _scorer: ClassVar[type[classification.TopK | classification.F1]]

    def reset(self) -> None:
        self._answers: list[np.ndarray] = []
        self._targets: list[np.ndarray] = []

    def update(self, preds: Any, labels: Any) -> None:
        output = np.atleast_1d(_array(preds))
        outputs = {_PREDS: output}
        classifier = Classifier(Evidence([outputs], len(output)))
        self._targets.append(classifier.targets(_by_row(labels, len(output)), outputs).ravel())
        self._answers.append((classifier.answers(outputs, outputs) if classifier.has_scores else output).flatten())

    def result(self) -> float:
        if not self._answers:
            return 0.0
        scorer, totals = _totals(self._scorer, np.concatenate(self._answers), np.concatenate(self._targets))
        return float(scorer.score(totals))


class Accuracy(_OfAnswers):
    _scorer = classification.TopK


class F1(_OfAnswers):
    _scorer = classification.F1


class Loss(_Mean):
    """For a model whose output is its loss: the sum of the outputs, over the number of rows."""

    higher_is_better = False

    def update(self, preds: Any, labels: Any = None) -> None:
        losses = np.atleast_1d(_array(preds))
        self._add(losses.sum(dtype=np.float64), len(losses))


class _Error(_Mean):
    higher_is_better = False
    _power: ClassVar[int]

    def __init__(self, compare_label: bool = True) -> None:
        super().__init__()
        self.compare_label = checks.flag("compare_label", compare_label)

    def update(self, preds: Any, labels: Any) -> None:
        found, wanted = _flat(preds), _flat(labels)
        if found.size != wanted.size:
            raise InputError(
                f"Expected a label for each of {found.size} predicted values, found {wanted.size}. "
                "To compare with the float model's outputs instead, pass compare_label=False."
            )
        self._add((np.abs(found - wanted) ** self._power).sum(), found.size)


class MAE(_Error):
    _power = 1


class MSE(_Error):
    _power = 2


class RMSE(MSE):
    def result(self) -> float:
        return math.sqrt(super().result())


def _totals(kind: Callable[[Evidence], Scorer], output: np.ndarray, labels: np.ndarray) -> tuple[Scorer, np.ndarray]:
    outputs = {_PREDS: output}
    scorer = kind(Evidence([outputs], len(output), labels))
    return scorer, scorer.statistics(outputs, outputs, labels, len(output)).sum(axis=0)


def _array(values: Any) -> np.ndarray:
    if values is None:
        raise InputError("Expected labels for this metric, found none. Yield (input, label) from the dataloader.")
    return to_numpy(values, "a metric's batch")


def _by_row(values: Any, rows: int) -> np.ndarray:
    """A loader of single samples gives a label no row axis."""
    labels = _array(values)
    if rows == 1 and labels.shape[:1] != (1,):
        return labels[np.newaxis]
    if labels.shape[:1] != (rows,):
        raise InputError(f"Expected a label for each of {rows} rows, found labels of shape {list(labels.shape)}.")
    return labels


def _flat(values: Any) -> np.ndarray:
    """A model's several outputs may differ in shape."""
    parts = values if isinstance(values, list | tuple) and values and is_tensor(values[0]) else [values]
    return np.concatenate([_array(part).ravel() for part in parts], dtype=np.float64)
