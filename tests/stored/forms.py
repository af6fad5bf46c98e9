"""Compares stored data with what is read or written today, which may have gained keys."""

from collections.abc import Mapping

import numpy as np


def lost(stored, found, place=""):
    """The places of the stored values that `found` lacks, or has otherwise."""
    if isinstance(stored, Mapping) and isinstance(found, Mapping):
        return [x for key in stored for x in lost(stored[key], found.get(key, lost), f"{place}/{key}")]
    if isinstance(stored, list | tuple) and isinstance(found, list | tuple) and len(stored) == len(found):
        return [
            x for index, pair in enumerate(zip(stored, found, strict=True)) for x in lost(*pair, f"{place}/{index}")
        ]
    return [] if np.array_equal(stored, found) else [place]


def keys(data, place=""):
    """Each key's path and its value's type, for files that only other programs read. A list's items are merged."""
    if isinstance(data, dict):
        return {x for key, value in data.items() for x in keys(value, f"{place}/{key}")}
    if isinstance(data, list):
        return {x for item in data for x in keys(item, f"{place}[]")}
    kind = "number" if type(data) in (int, float) else type(data).__name__
    return {place} if data is None else {place, f"{place}: {kind}"}
