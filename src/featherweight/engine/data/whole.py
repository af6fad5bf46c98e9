"""Inputs whose first axis does not count the rows, such as a recurrent state or three settings in a vector."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import TensorSpec


def batch_axis(spec: TensorSpec) -> int | None:
    """The later axis that may stand for the batch."""
    later = list(enumerate(spec.shape or ()))[1:]
    named = [axis for axis, size in later if "batch" in str(size).lower()]
    return next(iter(named or [axis for axis, size in later if isinstance(size, str) or size == 1]), None)


def is_one_per_row(spec: TensorSpec, shape: Sequence[int]) -> bool:
    return _fits(spec.shape or (), shape[1:])


def one_per_row(spec: TensorSpec, array: np.ndarray, rows: int, source: str) -> np.ndarray:
    """As [row, *the input's own axes], whether the rows lie on the batch axis, on the first, or share one value."""
    declared, axis = spec.shape or (), batch_axis(spec)
    if is_one_per_row(spec, array.shape) and len(array) in (1, rows):
        return np.broadcast_to(array, (rows, *array.shape[1:]))
    if axis and array.ndim == len(declared):
        others = (*declared[:axis], *declared[axis + 1 :])
        for found in (axis, 0):
            if array.shape[found] == rows and _fits(others, np.delete(array.shape, found).tolist()):
                return np.expand_dims(np.moveaxis(array, found, 0), axis + 1)
    if _fits(declared, array.shape):
        return np.broadcast_to(array, (rows, *array.shape))
    raise InputError(
        f"The model takes {spec}, but {source} has shape {list(array.shape)}. That input's first axis does not count "
        f"the rows: give one whole value for all of them, or stack {rows} values on a new first axis."
    )


def _fits(declared: Sequence[int | str], shape: Sequence[int]) -> bool:
    pairs = zip(declared, shape, strict=False)
    return len(declared) == len(shape) and all(isinstance(wanted, str) or wanted == found for wanted, found in pairs)
