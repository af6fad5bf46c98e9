"""Where a batch of pictures has its channels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from featherweight.engine.core.signature import TensorSpec
from featherweight.engine.data.reading import Layout

_MOST_CHANNELS = 4


def layout_of(shape: Sequence[int | str] | None) -> Layout | None:
    """None unless one of the two places for channels looks more like them."""
    if shape is None or len(shape) != 4:
        return None
    first, last = _likeness(shape[1]), _likeness(shape[3])
    return None if first == last else "nchw" if first > last else "nhwc"


def _likeness(size: int | str) -> int:
    if isinstance(size, str):
        return 2 * ("chan" in size.lower() or size.lower() == "c")
    return (size in (1, 3)) + (0 < size <= _MOST_CHANNELS)


def in_model_layout(spec: TensorSpec, rows: np.ndarray, stated: Layout | None) -> np.ndarray:
    """Moves or adds the channel axis where the model and the rows leave no doubt. Other rows stay as they are."""
    wanted = stated or layout_of(spec.shape)
    if wanted is None or spec.shape is None or len(spec.shape) != 4:
        return rows
    axis = 1 if wanted == "nchw" else 3
    if rows.ndim == 3 and spec.shape[axis] == 1 and min(rows.shape[1:]) > _MOST_CHANNELS:
        moved = np.expand_dims(rows, axis)
    elif layout_of(rows.shape) not in (None, wanted):
        moved = np.moveaxis(rows, 4 - axis, axis)
    else:
        return rows
    fits = all(isinstance(a, str) or a == b for a, b in zip(spec.shape[1:], moved.shape[1:], strict=True))
    return moved if fits else rows
