"""Joins samples into a batch of NumPy arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.data.readers.items import is_tensor, to_numpy


def collate(samples: Sequence[Any]) -> Any:
    """Keeps the samples' structure. What cannot be stacked (text, objects, ragged arrays) stays a list."""
    first = samples[0]
    if all(_is_plain(sample, str | bytes) for sample in samples):
        return list(samples)
    if all(is_tensor(sample) or _is_plain(sample, Number | np.generic) for sample in samples):
        arrays = [to_numpy(sample, "a sample") for sample in samples]
        return np.stack(arrays) if len({array.shape for array in arrays}) == 1 else arrays
    if isinstance(first, Mapping):
        _check_alike([sorted(map(str, x)) if isinstance(x, Mapping) else type(x).__name__ for x in samples], "keys")
        return {key: collate([sample[key] for sample in samples]) for key in first}
    if isinstance(first, list | tuple):
        _check_alike([len(x) if isinstance(x, list | tuple) else type(x).__name__ for x in samples], "number of parts")
        parts = [collate(column) for column in zip(*samples, strict=True)]
        return type(first)(*parts) if hasattr(first, "_fields") else parts
    return list(samples)


def _is_plain(value: object, kind: Any) -> bool:
    """A list of plain values, such as token ids, is one array. A tuple is always several things."""
    return all(_is_plain(x, kind) for x in value) if isinstance(value, list) else isinstance(value, kind)


def _check_alike(forms: list[Any], what: str) -> None:
    for form in forms:
        if form != forms[0]:
            raise InputError(
                f"Expected the samples of a batch to have the same {what}, found {forms[0]} and {form}. "
                "Give them one form, or pass a collate_fn."
            )
