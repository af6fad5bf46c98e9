"""F1 over whole entities: one is right only if its kind and both its ends are."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.metrics.classifier import IGNORED, NO_ANSWER, Classifier
from featherweight.engine.data.metrics.scorer import Evidence, Scorer, ratio

_TAG = re.compile(r"([BIESLU])(?:[-_](.+))?")
_OUTSIDE = "O", None
_STRAY_SHARE = 0.05
Tag = tuple[str, str | None]
"""A word's place in its entity, and the entity's kind."""


def names_entities(class_names: Sequence[str] | None) -> bool:
    return class_names is not None and "O" in class_names and all(x == "O" or _TAG.fullmatch(x) for x in class_names)


class EntityF1(Scorer):
    """A row's statistics: its right entities, those that were found, and those in its labels."""

    def __init__(self, evidence: Evidence) -> None:
        self._classifier = classifier = Classifier(evidence)
        if evidence.labels is None or evidence.labels.ndim < 2:
            raise InputError("Expected a tag for each token to find entities in. For one label a row, use --metric f1.")
        targets = classifier.targets(evidence.labels, evidence.first)
        self._tags = _named_tags(evidence.class_names) if evidence.class_names else _customary_tags(targets, classifier)
        if not any(self._entities(row[row != IGNORED]) for row in targets):
            raise InputError("Expected some entities in the labels, found none. Add some, or use --metric agreement.")

    def statistics(self, outputs: Arrays, reference: Arrays, labels: np.ndarray | None, size: int) -> np.ndarray:
        assert labels is not None
        lines, all_answers = [], self._classifier.answers(outputs, reference)
        for targets, answers in zip(self._classifier.targets(labels, reference), all_answers, strict=True):
            found, wanted = (self._entities(classes[targets != IGNORED]) for classes in (answers, targets))
            lines.append([len(found & wanted), len(found), len(wanted)])
        return np.array(lines, np.float64)

    def _entities(self, classes: np.ndarray) -> set[tuple[str, int, int]]:
        """An inner tag that continues nothing starts an entity, so that every scheme from IO to BIOES is read."""
        entities: list[tuple[str, int, int]] = []
        open_kind = None
        for position, index in enumerate(classes.tolist()):
            place, kind = self._tags[index] if NO_ANSWER < index < len(self._tags) else _OUTSIDE
            if kind is not None:
                continues = kind == open_kind and place in "IEL"
                entities.append((kind, entities.pop()[1] if continues else position, position))
            open_kind = kind if place in "BI" else None
        return set(entities)

    def score(self, totals: np.ndarray) -> np.ndarray:
        return ratio(2 * totals[..., 0], totals[..., 1] + totals[..., 2])

    def unseen_rows(self) -> tuple[np.ndarray, np.ndarray]:
        right, wrong = [1.0, 1.0, 1.0], [0.0, 1.0, 1.0]
        return np.array([right, wrong]), np.array([wrong, right])


def _named_tags(class_names: Sequence[str]) -> list[Tag]:
    if not names_entities(class_names):
        raise InputError(
            f"Expected classes such as O, B-PER and I-PER for entity_f1, found {', '.join(class_names[:8])}. "
            "Use --metric accuracy or --metric f1."
        )
    return [(match[1], match[2] or "") if (match := _TAG.fullmatch(name)) else _OUTSIDE for name in class_names]


def _customary_tags(targets: np.ndarray, classifier: Classifier) -> list[Tag]:
    """For a file that names no classes: O, then each kind's B and I. The labels must bear that out."""
    classes, sequence = classifier.classes or int(targets.max()) // 2 * 2 + 3, targets[targets != IGNORED]
    inner, before = (sequence > 0) & (sequence % 2 == 0), np.roll(sequence, 1)
    stray = inner & (before != sequence) & (before != sequence - 1)
    if classes % 2 == 0 or stray.sum() > _STRAY_SHARE * inner.sum():
        raise InputError(
            "The model does not name its classes, so entity_f1 expects 0 for O, then each kind's B and I in turn, "
            "and these labels do not fit that. Pass the Hugging Face folder as the model, or use --metric f1."
        )
    return [_OUTSIDE, *((place, str(kind)) for kind in range(classes // 2) for place in "BI")]
