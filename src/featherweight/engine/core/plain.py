"""Dataclasses to what JSON can hold, and back by their type hints."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

_hints = cache(get_type_hints)


def to_plain(value: Any, not_finite: Callable[[float], object] = str) -> Any:
    """`not_finite` gives what stands for an infinity or NaN."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if hasattr(value, "to_dict"):
        value = value.to_dict()
    elif is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): to_plain(item, not_finite) for key, item in value.items()}
    if isinstance(value, Collection) and not isinstance(value, str):
        return [to_plain(item, not_finite) for item in (sorted(value) if isinstance(value, set | frozenset) else value)]
    return not_finite(value) if isinstance(value, float) and not math.isfinite(value) else value


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(to_plain(value), sort_keys=True).encode()).hexdigest()[:24]


def from_plain(kind: Any, data: Any) -> Any:
    """Null where a float must be is NaN. Data of another form raises `ValueError`, `TypeError` or `LookupError`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        kinds = [x for x in arguments if x is not NoneType]
        return data if data is None or len(kinds) > 1 else from_plain(kinds[0], data)
    if kind in (int, float):
        return math.nan if data is None and kind is float else kind(data)
    if hasattr(kind, "from_dict"):
        return kind.from_dict(data)
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{name: from_plain(hint, data[name]) for name, hint in _hints(kind).items() if name in data})
    if not isinstance(origin, type):
        return data
    if issubclass(origin, Mapping):
        return {from_plain(arguments[0], key): from_plain(arguments[1], item) for key, item in dict(data).items()}
    if origin is tuple and arguments[-1] is not ...:
        return tuple(from_plain(*pair) for pair in zip(arguments, data, strict=True))
    return (origin if origin in (tuple, set, frozenset) else list)(from_plain(arguments[0], item) for item in data)
