"""Takes apart a batch of a detector's outputs and labels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sized
from typing import Any

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.metric.box_matching import Picture
from featherweight.metric.forms import as_array, by_name


def read_pictures(preds: Any, labels: Any, numbers: Mapping[str, int]) -> Iterator[tuple[object, Picture]]:
    """Each picture with its id. `numbers` gives the class of each name."""
    if not isinstance(labels, list | tuple) or len(labels) != 4 or not all(isinstance(x, Sized) for x in labels):
        raise InputError(
            f"Expected labels of the form (boxes, class names, class numbers, image ids), found {labels!r:.80}."
        )
    true_boxes, names, classes, ids = labels
    detections = _detections(preds)
    if not len(detections) == len(true_boxes) == len(ids):
        raise InputError(
            f"Expected true boxes and an id for each of {len(detections)} images, "
            f"found {len(true_boxes)} and {len(ids)}."
        )
    for row, (boxes, scores, kinds) in enumerate(detections):
        true_classes = _of_row(classes, row)
        if not true_classes.size:
            true_classes = np.array([_number(_plain(name), numbers) for name in _of_row(names, row)])
        truths = _boxes(true_boxes[row], "true", classes=true_classes)
        order = np.argsort(-scores, kind="stable")
        yield _plain(ids[row]), Picture(boxes[order], scores[order], kinds[order], truths, true_classes.astype(int))


def _detections(preds: Any) -> list[tuple[np.ndarray, ...]]:
    """By image: boxes, scores and classes."""
    if isinstance(preds, list | tuple) and all(isinstance(x, Mapping) for x in preds):
        return [_detected(*_in_order(image)) for image in preds]
    outputs = preds if (named := by_name(preds)) is None else _in_order(named)
    if not isinstance(outputs, list | tuple) or len(outputs) not in (3, 4):
        found = len(outputs) if isinstance(outputs, list | tuple) else 1
        raise InputError(
            f"Expected the outputs (boxes, scores, classes), with or without a count first, found {found}."
        )
    *counts, boxes, scores, classes = outputs
    sizes = [int(count) for count in as_array(counts[0]).ravel()] if counts else [None] * len(boxes)
    if len(set(lengths := [len(x) for x in (sizes, boxes, scores, classes)])) > 1:
        raise InputError(f"Expected every output to have a row per image, found {lengths[-len(outputs) :]} rows.")
    return [_detected(*image) for image in zip(boxes, scores, classes, sizes, strict=True)]


def _in_order(named: Mapping[Any, Any]) -> list[Any]:
    classes = "classes" if "classes" in named else "labels"
    if not {"boxes", "scores", classes} <= set(named):
        raise InputError(f"Expected outputs named boxes, scores, and classes or labels, found {list(named)}.")
    return [named["boxes"], named["scores"], named[classes]]


def _detected(boxes: Any, scores: Any, classes: Any, count: int | None = None) -> tuple[np.ndarray, ...]:
    scores, classes = as_array(scores).astype(np.float64).ravel(), as_array(classes).ravel()
    boxes = _boxes(boxes, "detected", scores=scores, classes=classes)
    return boxes[:count], scores[:count], np.rint(classes[:count]).astype(int)


def _boxes(values: Any, kind: str, **columns: np.ndarray) -> np.ndarray:
    boxes = as_array(values).astype(np.float64)
    boxes = boxes if boxes.size else boxes.reshape(0, 4)
    for name, column in columns.items():
        if boxes.shape != (len(column), 4):
            raise InputError(
                f"Expected {kind} boxes of shape [{len(column)}, 4] for an image's {len(column)} {name}, "
                f"found {list(boxes.shape)}."
            )
    return boxes


def _of_row(column: Any, row: int) -> np.ndarray:
    """The unused one of names and numbers may be empty as a whole."""
    return as_array(column[row] if row < len(column) else []).ravel()


def _plain(value: Any) -> Any:
    array = as_array(value)
    if array.size != 1:
        raise InputError(f"Expected one id for each image, found {value!r:.80}.")
    return item.decode() if isinstance(item := array.item(), bytes) else item


def _number(name: str, numbers: Mapping[str, int]) -> int:
    if name not in numbers:
        raise InputError(f"The class name {name!r} has no number. List it in a YAML file, and pass that as anno_path.")
    return numbers[name]
