"""Attributes that are checked whenever they are set."""

from __future__ import annotations

import difflib
import inspect
import logging
import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, Generic, TypeVar

from featherweight.engine.core.errors import InputError

Value = TypeVar("Value")
Check = Callable[[str, Any], Value]
"""From a setting's name and a user's value, what to store. It copies containers, so that configs share none."""


class ArgumentError(InputError, AssertionError):
    """A bad argument to the 2.x API, whose callers expect an AssertionError."""


def expected(name: str, wanted: str, found: object) -> ArgumentError:
    return ArgumentError(f"Expected {name} to be {wanted}, found {found!r:.80}.")


class Setting(Generic[Value]):
    def __init__(self, check: Check[Value]) -> None:
        self._check = check

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, config: object, owner: type) -> Value:
        return self if config is None else vars(config)[self._name]  # type: ignore[return-value]

    def __set__(self, config: object, value: object) -> None:
        vars(config)[self._name] = self._check(self._name, value)


class Declared:
    """Warns when a script assigns a name that the class does not declare, as an attribute or by an annotation.

    A subclass from elsewhere may have any attributes.
    """

    def __setattr__(self, name: str, value: object) -> None:
        kind = type(self)
        is_new = not (name.startswith("_") or name in vars(self) or hasattr(kind, name))
        if is_new and kind.__module__.startswith("featherweight."):
            known = {*dir(kind), *(x for base in kind.__mro__ for x in inspect.get_annotations(base))}
            if name not in known:
                nearest = difflib.get_close_matches(name, [x for x in known if not x.startswith("_")], 1)
                hint = "".join(f" Did you mean {x}?" for x in nearest)
                message = f"{name} has no effect: {kind.__name__} has no such setting.{hint}"
                logging.getLogger("featherweight").warning(message)
        super().__setattr__(name, value)


class Config(Declared):
    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def recheck(self) -> None:
        """Checks what assignment cannot see: lists and dicts that were edited in place."""
        for name, value in list(vars(self).items()):
            setattr(self, name, value)
            if isinstance(value, Config):
                value.recheck()


def one_of(*choices: Value) -> Check[Value]:
    def check(name: str, value: Any) -> Value:
        # By type too, since True == 1.
        if not any(isinstance(value, type(x)) and _is_flag(value) == _is_flag(x) and value == x for x in choices):
            raise expected(name, f"one of {', '.join(map(repr, choices))}", value)
        return value

    return check


def instance_of(kind: type[Value]) -> Check[Value]:
    def check(name: str, value: Any) -> Value:
        if not isinstance(value, kind):
            raise expected(name, f"of type {kind.__name__}", value)
        return value

    return check


def whole(least: int, most: float = math.inf) -> Check[int]:
    def check(name: str, value: Any) -> int:
        if not isinstance(value, Integral) or _is_flag(value) or not least <= int(value) <= most:
            raise expected(name, f"a whole number {_span(least, most)}", value)
        return int(value)

    return check


def number(least: float, most: float = math.inf) -> Check[float]:
    def check(name: str, value: Any) -> float:
        if not isinstance(value, Real) or _is_flag(value) or math.isinf(value) or not least <= float(value) <= most:
            raise expected(name, f"a number {_span(least, most)}", value)
        return value  # type: ignore[return-value]

    return check


def list_of(item: Check[Value], *, empty: bool = False) -> Check[list[Value]]:
    """A lone value becomes a list of one."""

    def check(name: str, value: Any) -> list[Value]:
        values = value if isinstance(value, list | tuple) else [value]
        if not values and not empty:
            raise expected(name, "one value or more", value)
        return [item(name, x) for x in values]

    return check


def dict_of(fields: Mapping[str, Check[Any]]) -> Check[dict[str, Any]]:
    """Any of the fields, and no others."""

    def check(name: str, value: Any) -> dict[str, Any]:
        known = one_of(*fields)
        return {
            known(f"a key of {name}", key): fields[key](f"{name}[{key!r}]", x)
            for key, x in mapping(name, value).items()
        }

    return check


def optional(present: Check[Value]) -> Check[Value | None]:
    return lambda name, value: None if value is None else present(name, value)


def mapping(name: str, value: Any) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise expected(name, "a dict", value)
    return dict(value)


flag, text = instance_of(bool), instance_of(str)


def _is_flag(value: object) -> bool:
    return isinstance(value, bool)


def _span(least: float, most: float) -> str:
    return f"of {least:g} or more" if math.isinf(most) else f"from {least:g} to {most:g}"
