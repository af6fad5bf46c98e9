"""What a network does, as a flat list of calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from inspect import Signature
from typing import Any


@dataclass(frozen=True)
class Ref:
    """An argument of the network, or the result of a step."""

    name: str


@dataclass(frozen=True)
class Syntax:
    """A step that is not a call of an object: an operator, an attribute or a method."""

    name: str
    template: str
    """The operands fill the numbered fields, and the other arguments `{rest}`."""
    operands: int = 1


@dataclass(frozen=True, eq=False)
class Step:
    output: Ref
    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    is_size: bool = False
    """Whether its result is a shape, a type or the like, or is computed from those alone."""

    @property
    def inputs(self) -> tuple[Ref, ...]:
        return tuple(refs_in((self.args, self.kwargs)))

    @property
    def only_argument(self) -> Any:
        """None unless it is called with exactly one."""
        given = *self.args, *self.kwargs.values()
        return given[0] if len(given) == 1 else None

    def reading(self, others: dict[Ref, Ref]) -> Step:
        args, kwargs = mapped((self.args, self.kwargs), lambda x: others.get(x, x) if isinstance(x, Ref) else x)
        return replace(self, args=args, kwargs=kwargs)


@dataclass(frozen=True, eq=False)
class Program:
    signature: Signature
    """Of `construct`, without `self`."""
    steps: tuple[Step, ...]
    result: Any


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Applies the change to everything inside tuples, lists, dicts and slices."""
    if type(value) in (tuple, list):
        return type(value)(mapped(item, change) for item in value)
    if type(value) is dict:
        return {key: mapped(item, change) for key, item in value.items()}
    if type(value) is slice:
        return slice(*mapped((value.start, value.stop, value.step), change))
    return change(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(value, found.append)
    return found


def refs_in(value: Any) -> Iterator[Ref]:
    return (leaf for leaf in leaves(value) if isinstance(leaf, Ref))
