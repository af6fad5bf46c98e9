"""Golden Stick's callers expect a TypeError for a wrong type, and a ValueError for a wrong value."""

from __future__ import annotations

from typing import Any, TypeVar

from featherweight.engine.core.errors import FeatherweightError

Value = TypeVar("Value")


class WrongType(FeatherweightError, TypeError):
    pass


def require(name: str, value: Any, kind: type[Value]) -> Value:
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        raise WrongType(f"Expected {name} to be of type {kind.__name__}, found {value!r:.80}.")
    return value
