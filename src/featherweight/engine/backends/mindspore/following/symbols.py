"""Stand-ins for tensors, which note what is done with them."""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from mindspore import Tensor

from featherweight.engine.backends.mindspore.following.program import Ref, Syntax

SIZES = "shape", "ndim", "dtype", "size"
_BINARY = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"}
_BINARY |= {"matmul": "@", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_OTHERS = [
    Syntax("neg", "-{0}"),
    Syntax("invert", "~{0}"),
    Syntax("abs", "abs({0})"),
    Syntax("getitem", "{0}[{1}]", 2),
    Syntax("call", "{0}({rest})"),
    *(Syntax(name, f"{{0}} {sign} {{1}}", 2) for name, sign in (_BINARY | _COMPARISONS).items()),
]


class Unfollowable(BaseException):
    """Says what a `construct` does that a list of calls cannot. No `except Exception` in that code must stop it."""


class Symbol:
    """`held` is a `Ref`, or a tensor of the network's own, whose value may change. It is None once overwritten."""

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to it

    def __init__(self, held: Any, record: Callable[..., Symbol], is_size: bool = False) -> None:
        self.held, self.record, self.is_size = held, record, is_size

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(f"a tensor has no attribute {name!r}")
        if name.endswith("_"):
            raise Unfollowable(f"changes a tensor in place, by {name}")
        if callable(getattr(Tensor, name)):
            return partial(self.record, Syntax(name, f"{{0}}.{name}({{rest}})"), self)
        return self.record(Syntax(name, f"{{0}}.{name}"), self)

    def __bool__(self) -> bool:
        raise Unfollowable("branches on a tensor, a size, an argument or `training`")

    def __index__(self) -> int:
        raise Unfollowable("needs the value of a tensor or a size")

    def __setitem__(self, index: Any, value: Any) -> None:
        raise Unfollowable("assigns to part of a tensor")

    def __iter__(self) -> Iterator[Symbol]:
        """Only `a, b = symbol` tells how long it is."""
        frame = sys._getframe(1)
        current = next(x for x in dis.get_instructions(frame.f_code) if x.offset >= frame.f_lasti)
        if current.opname != "UNPACK_SEQUENCE":
            raise Unfollowable("loops over a tensor, a shape or another cell's result")
        return iter([self[index] for index in range(current.argval)])  # type: ignore[index]


def _method(syntax: Syntax, *, reflected: bool = False) -> Callable[..., Symbol]:
    def method(self: Symbol, *args: Any, **kwargs: Any) -> Symbol:
        return self.record(syntax, *((*args, self) if reflected else (self, *args)), **kwargs)

    return method


def _in_place(syntax: Syntax) -> Callable[[Symbol, Any], Symbol]:
    """`a += b` changes `a` for its other holders in graph mode, and not in PyNative mode. So none may read it."""

    def method(self: Symbol, other: Any) -> Symbol:
        if not isinstance(self.held, Ref):
            raise Unfollowable("changes a parameter or a stored tensor in place")
        result = self.record(syntax, self, other)
        if not self.is_size:
            self.held = None
        return result

    return method


for _syntax in _OTHERS:
    setattr(Symbol, f"__{_syntax.name}__", _method(_syntax))
    if _syntax.name in _BINARY:
        setattr(Symbol, f"__r{_syntax.name}__", _method(_syntax, reflected=True))
        setattr(Symbol, f"__i{_syntax.name}__", _in_place(_syntax))
