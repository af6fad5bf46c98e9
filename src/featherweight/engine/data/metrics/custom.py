"""A user's own metric: `function(outputs, labels)` on the whole split."""

from __future__ import annotations

import importlib
import math
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays

MetricFunction = Callable[[Arrays, Any], Any]


def import_function(name: str) -> MetricFunction:
    """Finds `module:function`, in the current directory first."""
    module, _, attribute = name.rpartition(":")
    folder = str(Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)  # It stays, since the function may import its neighbours when called.
    importlib.invalidate_caches()
    try:
        found: Any = importlib.import_module(module.removesuffix(".py").replace("/", "."))
    except Exception as error:
        raise InputError(
            f"Could not import {module!r} for the metric {name}: {type(error).__name__}: {error}. "
            f"Expected a Python file in {folder} or an installed module."
        ) from error
    for step in attribute.split("."):
        found = getattr(found, step, None)
    if not callable(found):
        raise InputError(f"Expected a function {attribute}(outputs, labels) in the module {module}, found none.")
    return found


def call_function(function: MetricFunction, name: str, batches: Iterable[Arrays], labels: np.ndarray | None) -> float:
    pieces: dict[str, list[np.ndarray]] = {}
    for batch in batches:
        for output, array in batch.items():
            pieces.setdefault(output, []).append(np.atleast_1d(array))
    outputs = {output: _joined(pieces.pop(output)) for output in list(pieces)}
    try:
        value = function(outputs, labels)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"The metric {name} raised {type(error).__name__}: {error}. It is called with a dict of arrays "
            f"({', '.join(outputs)}) and {'None, as there are no labels' if labels is None else 'the labels'}."
        ) from error
    score = as_number(value)
    if not math.isfinite(score):
        raise InputError(f"Expected the metric {name} to return one finite number, found {value!r:.80}.")
    return score


def as_number(value: Any) -> float:
    """NaN unless the value is one number, in whatever wrapping."""
    try:
        return math.nan if isinstance(value, str) else float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        return math.nan


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    """Batches of text differ in length; the shorter ones are filled up with zeros."""
    widest = np.max([array.shape for array in arrays], axis=0)[1:]
    joined = np.zeros((sum(map(len, arrays)), *widest.tolist()), np.result_type(*{array.dtype for array in arrays}))
    start = 0
    for array in arrays:
        joined[(slice(start, start + len(array)), *map(slice, array.shape[1:]))] = array
        start += len(array)
    return joined
