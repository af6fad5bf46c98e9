"""Reads classes out of a model's first output and out of labels, whatever their form."""

from __future__ import annotations

import math
import re

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.metrics.scorer import Evidence, counterpart, describe_output
from featherweight.engine.data.padding import IGNORED

NO_ANSWER = -1

_FEATURES = re.compile("embed|hidden|pool|feature", re.IGNORECASE)
_OTHER_METRICS = "If the model is no classifier, use --metric mse, --metric sqnr or --metric module:function."


class Classifier:
    """Answers and labels come out as integers of shape (rows, positions); a plain classifier has one position."""

    def __init__(self, evidence: Evidence) -> None:
        # scikit-learn's exports give a class's name first, and then the scores.
        numeric = (pair for pair in evidence.first.items() if pair[1].dtype.kind not in "OU")
        self.name, output = next(numeric, next(iter(evidence.first.items())))
        self.description = describe_output(self.name, output)
        if output.dtype.kind not in "fiub" or output.shape[:1] != (evidence.size,) or not output.size:
            raise InputError(
                f"Expected the first output to hold class scores or classes for each of {evidence.size} rows, "
                f"found {self.description}. {_OTHER_METRICS}"
            )
        shape = _without_pixel_axes(output).shape
        # Narrow signed and unsigned bytes are the scores of a model with a quantized output.
        scored = output.dtype.kind == "f" or output.dtype in (np.int8, np.uint8)
        self.has_scores = scored and len(shape) > 1 and shape[-1] > 1
        self.classes: int | None = shape[-1] if self.has_scores else None
        self._threshold: float | None = None
        if output.dtype.kind == "f" and not self.has_scores:
            columns = (batch[self.name] for batch in evidence.batches)
            self._threshold = 0.0 if any((((x < 0) | (x > 1)) & np.isfinite(x)).any() for x in columns) else 0.5
            self.classes = 2
        one_answer = math.prod(shape[1 : -1 if self.has_scores else None]) == 1
        self.is_evident = one_answer and self._threshold != 0.0 and not _FEATURES.search(self.name)
        """False if the output could as well be an embedding, a regression, boxes or a picture."""

    def scores(self, outputs: Arrays, reference: Arrays) -> np.ndarray:
        """Of shape (rows, positions, classes)."""
        output = _without_pixel_axes(counterpart(outputs, reference, self.name))
        return output.reshape(len(output), -1, output.shape[-1])

    def answers(self, outputs: Arrays, reference: Arrays) -> np.ndarray:
        """`IGNORED` for padding."""
        return np.where(self._padding(reference), IGNORED, self._answers(outputs, reference))

    def _padding(self, reference: Arrays) -> np.ndarray:
        output = reference[self.name]
        if output.dtype.kind == "f" and output.ndim == 3:
            blank = np.isneginf(output).all(axis=-1)
        elif output.dtype.kind == "i" and not self.has_scores:
            blank = output == IGNORED
        else:
            blank = np.zeros(len(output), bool)
        return blank.reshape(len(output), -1)

    def _answers(self, outputs: Arrays, reference: Arrays) -> np.ndarray:
        if self.has_scores:
            scores = self.scores(outputs, reference)
            return np.where(np.isnan(scores).any(axis=-1), NO_ANSWER, scores.argmax(axis=-1))
        output = counterpart(outputs, reference, self.name)
        output = output.reshape(len(output), -1)
        answers = output if self._threshold is None else output > self._threshold
        return np.where(np.isnan(output), NO_ANSWER, answers.astype(np.float64)).astype(np.int64)

    def targets(self, labels: np.ndarray, reference: Arrays) -> np.ndarray:
        """The labels as class indices. `reference` is their batch or, for all the labels, the first."""
        targets, padding = self._targets(labels, reference), self._padding(reference)
        return np.where(padding, IGNORED, targets) if len(padding) == len(targets) else targets

    def _targets(self, labels: np.ndarray, reference: Arrays) -> np.ndarray:
        output = _without_pixel_axes(reference[self.name])
        positions = math.prod(output.shape[1 : -1 if self.has_scores else None])
        if labels.dtype.kind not in "fiub":
            raise InputError(
                f"Expected labels that are class numbers, found values such as {labels.ravel()[:1].tolist()[0]!r}. "
                "Replace each name by the model's index for that class."
            )
        per_row = math.prod(labels.shape[1:])
        if per_row == positions:
            return self._indices(labels.reshape(len(labels), positions))
        if self.classes and labels.shape[-1] == self.classes and per_row == positions * self.classes:
            return _from_one_hot(labels.reshape(len(labels), positions, self.classes))
        raise InputError(
            f"Expected {positions} label{'s' * (positions != 1)} per row (class numbers or one-hot) for the output "
            f"{self.description}, found labels of shape {list(labels.shape)}. {_OTHER_METRICS}"
        )

    def _indices(self, labels: np.ndarray) -> np.ndarray:
        if labels.dtype.kind == "f" and (odd := ~np.isfinite(labels) | (labels != np.round(labels))).any():
            raise InputError(
                f"Expected labels that are whole class numbers, found {labels[odd][0]:g}. {_OTHER_METRICS}"
            )
        indices = labels.astype(np.int64)
        counted = indices[indices != IGNORED]
        if counted.size and (counted.min() < 0 or counted.max() >= (self.classes or math.inf)):
            expected = f"from 0 to {self.classes - 1}" if self.classes else "of 0 or more"
            fix = "Use the model's own class numbers, which start at 0"
            if counted.min() >= 1 and counted.max() == self.classes:
                fix = "They seem to count from 1: subtract 1 from each"
            raise InputError(
                f"Expected labels {expected} for the output {self.description}, found labels from {counted.min()} "
                f"to {counted.max()}. {fix} ({IGNORED} marks a label to ignore)."
            )
        return indices


def _without_pixel_axes(output: np.ndarray) -> np.ndarray:
    """A network that ends in a global pool returns (rows, classes, 1, 1)."""
    return output.reshape(output.shape[:2]) if output.ndim > 3 and math.prod(output.shape[2:]) == 1 else output


def _from_one_hot(labels: np.ndarray) -> np.ndarray:
    sums = labels.sum(axis=-1, dtype=np.float64)
    odd = ~((np.abs(sums - 1) < 0.01) | (sums == 0)) | (labels < 0).any(axis=-1)
    if odd.any():
        raise InputError(
            f"Expected one-hot labels, which are not negative and sum to 1, found one that sums to {sums[odd][0]:g}. "
            "For several labels per row or for regression, use --metric module:function or --metric mse."
        )
    return np.where(sums == 0, IGNORED, labels.argmax(axis=-1))
