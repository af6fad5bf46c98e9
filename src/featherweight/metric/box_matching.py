"""Precision and recall of detected boxes, by the rules of the COCO benchmark."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Picture:
    """A box is its lower corner and then its upper one. Detections are in order of falling score."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    true_boxes: np.ndarray
    true_classes: np.ndarray


@dataclass(frozen=True)
class Rules:
    thresholds: tuple[float, ...]
    """The overlaps (intersection over union) that make a match. Scores are averaged over them."""
    areas: tuple[float, float] = (0, np.inf)
    most_detections: int = 100
    """Per picture and class."""


def rankings(pictures: Iterable[Picture], rules: Rules) -> list[tuple[np.ndarray, int]]:
    """For each class and threshold: which detections are right, best score first, and the number of true boxes."""
    found = defaultdict(list)
    totals: dict[int, int] = defaultdict(int)
    for picture in pictures:
        for kind in np.union1d(picture.classes, picture.true_classes).tolist():
            chosen = np.flatnonzero(picture.classes == kind)[: rules.most_detections]
            truths = picture.true_boxes[picture.true_classes == kind]
            found[kind].append((picture.scores[chosen], *_match(picture.boxes[chosen], truths, rules)))
            totals[kind] += int(_in_range(truths, rules).sum())
    ranked = []
    for kind in (kind for kind, total in totals.items() if total):
        scores, right, counted = (np.concatenate(column, axis=-1) for column in zip(*found[kind], strict=True))
        order = np.argsort(-scores, kind="stable")
        ranked += [(hits[kept], totals[kind]) for hits, kept in zip(right[:, order], counted[:, order], strict=True)]
    return ranked


def average_precision(right: np.ndarray, total: int, points: int) -> float:
    """The mean precision at `points` evenly spaced recalls, or with 0 points the area under the whole curve."""
    hits = np.cumsum(right)
    precision = hits / np.arange(1, len(hits) + 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    if not points:
        return float(envelope[right].sum() / total)
    return float(np.append(envelope, 0)[np.searchsorted(hits / total, np.linspace(0, 1, points))].mean())


def _match(boxes: np.ndarray, truths: np.ndarray, rules: Rules) -> tuple[np.ndarray, np.ndarray]:
    """By threshold and detection: whether it matches a true box, and whether it counts."""
    thresholds = np.minimum(rules.thresholds, 1 - 1e-10)[:, np.newaxis]  # equal boxes may round to just under 1
    right = np.zeros((len(thresholds), len(boxes)), bool)
    counted = np.tile(_in_range(boxes, rules), (len(thresholds), 1))
    free = np.ones((len(thresholds), len(truths)), bool)
    wanted, overlaps = _in_range(truths, rules), _overlaps(boxes, truths)
    for index in np.flatnonzero((overlaps >= thresholds.min()).any(axis=1)):
        # A true box of the wanted size beats any other; then the overlap decides, and then the later box.
        merit = np.where(free & (overlaps[index] >= thresholds), overlaps[index] + 2 * wanted, -1)
        levels = np.flatnonzero(merit.max(axis=1) >= 0)
        best = len(truths) - 1 - merit[levels, ::-1].argmax(axis=1)
        free[levels, best] = False
        right[levels, index] = True
        counted[levels, index] = wanted[best]
    return right, counted


def _overlaps(boxes: np.ndarray, truths: np.ndarray) -> np.ndarray:
    boxes = boxes[:, np.newaxis]
    sides = np.minimum(boxes[..., 2:], truths[:, 2:]) - np.maximum(boxes[..., :2], truths[:, :2])
    shared = sides.clip(min=0).prod(axis=-1)
    return np.divide(shared, _areas(boxes) + _areas(truths) - shared, out=np.zeros_like(shared), where=shared > 0)


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(min=0).prod(axis=-1)


def _in_range(boxes: np.ndarray, rules: Rules) -> np.ndarray:
    # Negated, so that a box of NaN counts as a wrong detection.
    return ~((_areas(boxes) < rules.areas[0]) | (_areas(boxes) > rules.areas[1]))
