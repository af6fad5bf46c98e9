"""Mean average precision of a detector."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from featherweight.config import checks
from featherweight.metric.base import BaseMetric
from featherweight.metric.box_classes import class_numbers
from featherweight.metric.box_forms import read_pictures
from featherweight.metric.box_matching import Picture, Rules, average_precision, rankings

_PRECISION, _RECALL = "DetectionBoxes_Precision/mAP", "DetectionBoxes_Recall/AR"
_SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}
# What each key changes in the rules.
_KEYS: dict[str, dict[str, Any]] = {
    _PRECISION: {},
    f"{_PRECISION}@.50IOU": {"thresholds": (0.5,)},
    f"{_PRECISION}@.75IOU": {"thresholds": (0.75,)},
    **{f"{_RECALL}@{most}": {"most_detections": most} for most in (1, 10, 100)},
    **{f"{key} ({size})": {"areas": areas} for key in (_PRECISION, f"{_RECALL}@100") for size, areas in _SIZES.items()},
}


class MAP(BaseMetric):
    """No `BuiltIn`, since those are given only a model's first output. Scores 0 while there is no true box."""

    higher_is_better: ClassVar[bool] = True
    _default_thresholds: ClassVar[float | str] = 0.5
    _default_points: ClassVar[int] = 0

    def __init__(
        self,
        anno_path: str | os.PathLike[str] | None = None,
        iou_thrs: float | str | Sequence[float] | None = None,
        map_points: int | None = None,
        map_key: str = _PRECISION,
    ) -> None:
        self.iou_thrs = self._default_thresholds if iou_thrs is None else iou_thrs
        points = self._default_points if map_points is None else map_points
        self.map_points = checks.one_of(0, 11, 101)("map_points", points)
        self.map_key = checks.one_of(*_KEYS)("map_key", map_key)
        self._rules = Rules(**{"thresholds": _thresholds(self.iou_thrs), **_KEYS[map_key]})
        self._numbers = class_numbers(anno_path)
        self.reset()

    def reset(self) -> None:
        self._pictures: dict[Any, Picture] = {}

    def update(self, preds: Any, labels: Any) -> None:
        for image_id, picture in list(read_pictures(preds, labels, self._numbers)):
            self._pictures.setdefault(image_id, picture)

    def result(self) -> float:
        # In order of id, so that equal scores rank alike however the loader shuffles.
        ids = sorted(self._pictures, key=lambda image_id: (isinstance(image_id, str), image_id))
        scores = [
            right.sum() / total
            if self.map_key.startswith(_RECALL)
            else average_precision(right, total, self.map_points)
            for right, total in rankings((self._pictures[image_id] for image_id in ids), self._rules)
        ]
        return float(np.mean(scores)) if scores else 0.0


class COCOmAP(MAP):
    _default_thresholds = "0.5:0.05:0.95"
    _default_points = 101


class VOCmAP(MAP):
    pass


def _thresholds(given: Any) -> tuple[float, ...]:
    values = given
    if isinstance(given, str):
        try:
            first, step, last = map(float, given.split(":"))
            values = np.linspace(first, last, round((last - first) / step) + 1).tolist()
        except (ValueError, ArithmeticError) as error:
            raise checks.expected("iou_thrs", "a number, a list or a range such as '0.5:0.05:0.95'", given) from error
    return tuple(checks.list_of(checks.number(0, 1))("iou_thrs", values))
