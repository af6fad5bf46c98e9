"""The parts that the schema is made of. Each is a check, whose name is the path of its key."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from featherweight.conf.dotdict import DotDict
from featherweight.conf.places import BadKey, child, suggestion
from featherweight.config import checks
from featherweight.config.checks import ArgumentError, Check
from featherweight.engine.core.errors import InputError


@dataclass(frozen=True)
class Section:
    """Any of the fields, and no others. A key with nothing after it counts as absent."""

    fields: Mapping[str, Check[Any]]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    required: Sequence[str] = ()
    rule: Callable[[str, DotDict], None] | None = None
    """Checks the fields against each other."""

    def __call__(self, name: str, value: Any) -> DotDict:
        given = _known(name, value, self.fields)
        values = {**self.defaults, **{key: x for key, x in given.items() if x is not None}}
        found = DotDict({key: checked(self.fields[key], child(name, key), x) for key, x in values.items()})
        for key in self.required:
            if key not in found:
                raise BadKey(child(name, key), f"{child(name, key)} is required. Add it.")
        if self.rule:
            self.rule(name, found)
        return found

    def leaves(self, name: str, value: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        """The path and value of everything that is not itself a section."""
        for key, item in value.items():
            if isinstance(inner := self.fields[key], Section):
                yield from inner.leaves(child(name, key), item)
            else:
                yield child(name, key), item


def checked(check: Check[Any], name: str, value: Any) -> Any:
    try:
        return check(name, value)
    except BadKey:
        raise
    except InputError as error:
        raise BadKey(name, str(error)) from None


def whole_of(section: Section) -> Check[DotDict]:
    """A section whose keys make sense only together, so that merging takes all of them from one config."""
    return lambda name, value: section(name, value)


def named(kinds: Mapping[str, Check[Any]], *, several: bool = False) -> Check[DotDict]:
    """A kind's name and its arguments, as in `SGD: {momentum: 0.9}`, or the name alone. Several keep their order."""

    def check(name: str, value: Any) -> DotDict:
        given = _known(name, {value: None} if isinstance(value, str) else value, kinds)
        if len(given) != 1 and not several:
            raise checks.expected(name, "one name with its settings", list(given))
        return DotDict({key: checked(kinds[key], child(name, key), x) for key, x in given.items()})

    return check


def arguments_of(kind: Callable[..., Any]) -> Section:
    parameters = inspect.signature(kind).parameters
    required = [key for key, x in parameters.items() if x.default is x.empty]
    return Section(dict.fromkeys(parameters, anything), required=required)


def each(item: Check[Any]) -> Check[list[Any]]:
    """A list whose items have lines of their own."""

    def check(name: str, value: Any) -> list[Any]:
        values = value if isinstance(value, list | tuple) else [value]
        return [checked(item, f"{name}[{i}]", x) for i, x in enumerate(values)]

    return check


def choice(*words: str, refused: Mapping[str, str] | None = None) -> Check[str]:
    """`refused` has the words that belong to something unsupported, each with that thing's name."""

    def check(name: str, value: Any) -> str:
        if isinstance(value, str) and value in (refused or {}):
            unsupported((refused or {})[value])(f"{name}: {value}", value)
        if value not in words:
            raise ArgumentError(f"{name} cannot be {value!r:.80}. {suggestion(value, words)}")
        return str(value)

    return check


def unsupported(what: str) -> Check[Any]:
    def check(name: str, value: Any) -> None:
        raise ArgumentError(
            f"{name} needs {what}, which is not supported. featherweight takes PyTorch, ONNX and MXNet models, "
            "writes them for a CPU, and uses no outside service."
        )

    return check


def split(check: Check[Any]) -> Check[Any]:
    """Also takes a list as one line of text: `50, 100` or `0.5 0.5`."""

    def from_text(name: str, value: Any) -> Any:
        if isinstance(value, str) and len(words := re.findall(r"[^\s,]+", value)) > 1:
            value = words
        return check(name, [_number(x) for x in value] if isinstance(value, list) else _number(value))

    return from_text


def number(least: float, most: float = float("inf")) -> Check[float]:
    """Also in quotes, or as a percentage."""
    return lambda name, value: checks.number(least, most)(name, _number(value))


def whole(least: int) -> Check[int]:
    """Also in quotes, or with a point, as in `1e3`."""

    def check(name: str, value: Any) -> int:
        value = _number(value)
        return checks.whole(least)(name, int(value) if isinstance(value, float) and value.is_integer() else value)

    return check


def text(name: str, value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise checks.expected(name, "text (put it in quotes)", value)
    return str(value)


def anything(name: str, value: Any) -> Any:
    """A copy of its lists and dicts."""
    if isinstance(value, Mapping):
        return DotDict({key: anything(name, x) for key, x in value.items()})
    return [anything(name, x) for x in value] if isinstance(value, list) else value


def _known(name: str, value: Any, known: Collection[str]) -> Mapping[str, Any]:
    if not isinstance(value, Mapping | None):
        raise checks.expected(name or "the config", "keys with values, as in `key: value`", value)
    for key in value or ():
        if key not in known:
            hint = suggestion(key, known) if known else "It takes none."
            raise BadKey(child(name, key), f"{child(name, key)} is not a known key. {hint}")
    return value or {}


def _number(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"\s*[-+]?[0-9]+\s*", value):
        return int(value)
    try:
        return float(value.removesuffix("%")) / (100 if value.endswith("%") else 1)
    except ValueError:
        return value
