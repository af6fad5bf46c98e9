"""Finds the arrays in whatever a model returned and a loader yielded."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.data.readers.items import is_tensor, to_numpy


def as_array(values: Any) -> np.ndarray:
    if values is None:
        raise InputError("Expected labels for this metric, found none. Yield (input, label) from the dataloader.")
    return to_numpy(values, "a metric's batch")


def by_name(values: Any) -> Mapping[Any, Any] | None:
    """The parts of a dict, a named tuple or a dataclass. A Hugging Face output is a dict."""
    if isinstance(values, Mapping):
        return values
    if dataclasses.is_dataclass(values):
        return {field.name: getattr(values, field.name) for field in dataclasses.fields(values)}
    return values._asdict() if isinstance(values, tuple) and hasattr(values, "_asdict") else None


def main_output(preds: Any, labels: Any, name: str = "logits") -> np.ndarray:
    """The output of that name, or else the first. A scalar loss before it is skipped, unless the loss is wanted."""
    if (named := by_name(preds)) is not None:
        outputs = [named[name]] if named.get(name) is not None else list(named.values())
    elif _are_outputs(preds, labels) or (name == "loss" and isinstance(preds, tuple) and any(map(is_tensor, preds))):
        outputs = list(preds)
    else:
        outputs = [preds]
    if not (outputs := [output for output in outputs if output is not None]):
        raise InputError(f"Expected predictions to score, found {preds!r:.80}. The model must return its output.")
    chosen = outputs[0] if name == "loss" else next((x for x in outputs if not _is_scalar(x)), outputs[0])
    return as_array(chosen) if chosen is preds else main_output(chosen, labels, name)


def label_rows(labels: Any, rows: int) -> np.ndarray:
    array = as_array(_unnamed(labels))
    if rows == 1 and array.shape[:1] != (1,):  # a loader of single samples gives a label no row axis
        return array[np.newaxis]
    if rows > 1 and isinstance(labels, list | tuple) and array.shape[:2] == (1, rows):  # the labels of one output
        return array[0]
    if array.shape[:1] != (rows,):
        raise InputError(f"Expected a label for each of {rows} rows, found labels of shape {list(array.shape)}.")
    return array


def all_values(values: Any) -> np.ndarray:
    """Every number of every output in one line, since outputs may differ in shape."""
    if (named := by_name(values)) is not None:
        parts = list(named.values())
    elif isinstance(values, list | tuple) and not all(isinstance(x, Number) for x in values):
        parts = list(values)
    else:
        return as_array(values).astype(np.float64).ravel()
    # Beside its arrays a model may return None, text or a cache object.
    kept = [x for x in parts if is_tensor(x) or isinstance(x, Number | list | tuple) or by_name(x) is not None]
    return np.concatenate([np.empty(0), *map(all_values, kept)])


def _unnamed(labels: Any) -> Any:
    if (named := by_name(labels)) is None:
        return labels
    for key in ("labels", "label", *(named if len(named) == 1 else ())):
        if key in named:
            return named[key]
    raise InputError(f"Expected the labels under the key 'labels' or 'label', found the keys {list(named)}.")


def _are_outputs(preds: Any, labels: Any) -> bool:
    """As opposed to the rows of one output."""
    if not isinstance(preds, list | tuple):
        return False
    shapes = {tuple(np.shape(x)) if is_tensor(x) else None for x in preds}
    if shapes <= {None}:
        return any(x is None or by_name(x) is not None for x in preds)
    if len(shapes) > 1 or shapes == {()}:
        return bool(shapes - {None, ()})
    if isinstance(preds, tuple):
        return True
    # A list of equal arrays may be either, so the number of labels decides.
    has_length = isinstance(labels, list | tuple) or (is_tensor(labels) and not _is_scalar(labels))
    shape = np.shape(preds[0])
    return not (has_length and len(preds) == len(labels) and (len(shape) == 1 or shape[0] != len(labels)))


def _is_scalar(value: Any) -> bool:
    return isinstance(value, Number) or (is_tensor(value) and not np.shape(value))
