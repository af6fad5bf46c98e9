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
from featherweight.metric.base import BaseMetric
from featherweight.metric.forms import all_values, by_name, label_rows, main_output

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
        scores = np.atleast_2d(main_output(preds, labels)).astype(np.float64)
        if scores.shape[1:] == (1,):
            raise InputError("Expected a score for each class for topk, found one column. Use the metric Accuracy.")
        self._add(*_totals(partial(classification.TopK, k=self.k), scores, label_rows(labels, len(scores)))[1])


class _OfAnswers(BuiltIn):
    """Scores at the end, since no one batch shows which classes occur, or whether a column holds logits."""

    _scorer: ClassVar[type[classification.TopK | classification.F1]]

    def reset(self) -> None:
        self._answers: list[np.ndarray] = []
        self._targets: list[np.ndarray] = []

    def update(self, preds: Any, labels: Any) -> None:
        output = np.atleast_1d(main_output(preds, labels))
        outputs = {_PREDS: output}
        classifier = Classifier(Evidence([outputs], len(output)))
        self._targets.append(classifier.targets(label_rows(labels, len(output)), outputs).ravel())
        self._answers.append((classifier.answers(outputs, outputs) if classifier.has_scores else output).flatten())

    def result(self) -> float:
        if not self._answers:
            return 0.0
        scorer, totals = _totals(self._scorer, np.concatenate(self._answers), np.concatenate(self._targets))
        return float(scorer.score(totals))

    def answers(self) -> np.ndarray:
        """The class predicted at each position so far."""
        outputs = {_PREDS: np.concatenate(self._answers)}
        return Classifier(Evidence([outputs], len(outputs[_PREDS]))).answers(outputs, outputs).ravel()


class Accuracy(_OfAnswers):
    _scorer = classification.TopK


class F1(_OfAnswers):
    _scorer = classification.F1


class Loss(_Mean):
    """For a model whose output is its loss: the sum of the outputs, over the number of rows."""

    higher_is_better = False

    def update(self, preds: Any, labels: Any = None) -> None:
        losses = np.atleast_1d(main_output(preds, labels, "loss"))
        self._add(losses.sum(dtype=np.float64), len(losses))


class _Error(_Mean):
    higher_is_better = False
    _power: ClassVar[int]

    def __init__(self, compare_label: bool = True) -> None:
        super().__init__()
        self.compare_label = checks.flag("compare_label", compare_label)

    def update(self, preds: Any, labels: Any) -> None:
        outputs, targets = by_name(preds), by_name(labels)
        if outputs is not None and targets is not None and set(targets) <= set(outputs):
            preds = {name: outputs[name] for name in targets}
        found, wanted = all_values(preds), all_values(labels)
        if found.size != wanted.size and self.compare_label:
            found = all_values(main_output(preds, labels))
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
