"""Nested settings with dotted access."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


class DotDict(dict[str, Any]):
    """Its keys are attributes too, and one that is missing reads as None. A dict that is put in becomes a DotDict."""

    def __init__(self, value: Mapping[str, Any] | None = None) -> None:
        for key, item in (value or {}).items():
            self[key] = item

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.get(name)

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, DotDict(value) if type(value) is dict else value)

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __delattr__(self, name: str) -> None:
        self.pop(name, None)


def deep_get(dictionary: Any, keys: str, default: Any = None) -> Any:
    """The value at a path such as "tuning.exit_policy.timeout"."""
    for key in keys.split("."):
        dictionary = dictionary.get(key) if isinstance(dictionary, Mapping) else None
    return default if dictionary is None else dictionary


def deep_set(dictionary: dict[str, Any], keys: str, value: Any) -> None:
    """Makes the sections on the path that are missing."""
    *sections, last = keys.split(".")
    for key in sections:
        if dictionary.get(key) is None:
            dictionary[key] = DotDict()
        dictionary = dictionary[key]
    dictionary[last] = value
