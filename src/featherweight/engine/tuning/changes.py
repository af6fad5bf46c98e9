"""The classes and rows that a candidate changed most."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.metrics import MAX_DB, Evidence
from featherweight.engine.data.metrics.classifier import IGNORED, NO_ANSWER, Classifier
from featherweight.engine.data.metrics.fidelity import Sqnr
from featherweight.engine.tuning.verdict import ClassChange, RowChange

SHOWN = 10
ClassNames = Sequence[str] | Mapping[int, str]


@dataclass(frozen=True)
class Comparison:
    """One batch, row by row. The classes have the shape (rows, positions), and no positions without a classifier."""

    sqnr_db: np.ndarray
    before: np.ndarray
    after: np.ndarray
    targets: np.ndarray | None


class Comparer:
    """Reads as much as the model and the labels permit, whichever the metric."""

    def __init__(self, evidence: Evidence, *, classifies: bool) -> None:
        self._sqnr: Sqnr | None = None
        self._classifier: Classifier | None = None
        self._labelled = False
        # What an output holds cannot be tied to a row unless its first axis is the batch.
        by_row = {name: array for name, array in evidence.first.items() if array.shape[:1] == (evidence.size,)}
        with suppress(InputError):
            self._sqnr = Sqnr(replace(evidence, batches=[by_row]))
        with suppress(InputError):
            classifier = Classifier(evidence)
            if classifies or classifier.is_evident:
                self._classifier = classifier
                if evidence.labels is not None:
                    classifier.targets(evidence.labels, evidence.first)
                    self._labelled = True

    def compare(self, outputs: Arrays, reference: Arrays, labels: np.ndarray | None, size: int) -> Comparison:
        decibels = np.full(size, MAX_DB)
        if self._sqnr:
            decibels = self._sqnr.score(self._sqnr.statistics(outputs, reference, None, size)).clip(min=-MAX_DB)
        before = after = np.zeros((size, 0), np.int64)
        targets = None
        if self._classifier and reference[self._classifier.name].shape[:1] == (size,):
            before, after = (self._classifier.answers(arrays, reference) for arrays in (reference, outputs))
            if self._labelled and labels is not None:
                with suppress(InputError):
                    targets = self._classifier.targets(labels, reference)
        return Comparison(decibels, before, after, targets)


class Changes:
    """Sums up one pass over the data, batch after batch."""

    def __init__(self, describe: Callable[[int], str], class_names: ClassNames | None = None) -> None:
        self._describe = describe
        self._names = class_names if isinstance(class_names, Mapping) else dict(enumerate(class_names or ()))
        self._seen = 0
        self._labelled = False
        self._members: Counter[int] = Counter()
        self._answered: Counter[int] = Counter()
        self._right_before: Counter[int] = Counter()
        self._right_after: Counter[int] = Counter()
        self._worst: list[tuple[bool, float, int, RowChange]] = []

    def add(self, batch: Comparison) -> None:
        self._labelled = batch.targets is not None
        targets = batch.before if batch.targets is None else batch.targets
        counted = targets != IGNORED
        self._members.update(targets[counted].tolist())
        self._answered.update(batch.before[counted].tolist())
        self._right_before.update(targets[counted & (batch.before == targets)].tolist())
        self._right_after.update(targets[counted & (batch.after == targets)].tolist())

        flips = counted & (batch.before != batch.after)
        kept = ~flips.any(axis=1)
        for row in np.lexsort((batch.sqnr_db, kept))[:SHOWN].tolist():
            if kept[row] and batch.sqnr_db[row] >= MAX_DB:
                break
            change = RowChange("", None, None, None, float(batch.sqnr_db[row]))
            if not kept[row] or flips.shape[1] == 1:
                at = row, flips[row].argmax()  # Of a row of tokens, the first that flipped.
                label = self._name(targets[at]) if self._labelled and counted[at] else None
                change = replace(change, label=label, before=self._name(batch.before[at]))
                change = replace(change, after=self._name(batch.after[at]))
            self._worst.append((bool(kept[row]), change.sqnr_db, self._seen + row, change))
        self._worst = sorted(self._worst)[:SHOWN]
        self._seen += len(kept)

    def classes(self) -> list[ClassChange]:
        """By the number of rows won or lost, so that a class of one row does not lead the list."""
        gains = {label: self._right_after[label] - self._right_before[label] for label in self._members}
        order = sorted(gains, key=lambda label: (-abs(gains[label]), gains[label] / self._members[label], label))
        return [
            ClassChange(self._name(label), rows, self._right_before[label] / rows, self._right_after[label] / rows)
            for label in order[:SHOWN]
            if gains[label] and (rows := self._members[label])
        ]

    def rows(self) -> list[RowChange]:
        return [replace(change, row=self._describe(index)) for _, _, index, change in self._worst]

    def doubts(self) -> Iterable[str]:
        """Signs in the original's answers that the data does not suit the model."""
        total = self._members.total()
        if total < 20:
            return
        accuracy = self._right_before.total() / total
        chance = sum(rows * self._answered[label] for label, rows in self._members.items()) / total**2
        luck = 2.5 * math.sqrt(chance * (1 - chance) / total) + 0.01
        if self._labelled and accuracy < min(chance + luck, (1 + chance) / 2):
            yield (
                f"The original gets {accuracy:.1%} of the labels right, no better than chance ({chance:.1%}). The "
                "labels' numbering or the preprocessing is probably wrong, so the budget protects little. Check "
                "--classes and, for images, --mean, --std, --resize and --color."
            )
        elif len(self._answered) == 1:
            yield (
                f"The original answers {self._name(next(iter(self._answered)))} on every row, so this data says "
                "nothing of other answers. Check the preprocessing, and include rows of every class."
            )

    def _name(self, label: int) -> str:
        return "none" if label == NO_ANSWER else str(self._names.get(int(label), label))
