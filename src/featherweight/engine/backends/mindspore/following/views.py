"""Runs a user's code on symbols. Whatever it reaches is seen through a view, so nothing real is patched or changed."""

from __future__ import annotations

import builtins
import dis
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from functools import partial
from numbers import Number
from types import CellType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
from mindspore import Tensor, dtype, nn, ops

from featherweight.engine.backends.mindspore.following.program import Ref, Syntax, mapped, refs_in
from featherweight.engine.backends.mindspore.following.symbols import Symbol, Unfollowable

_PLAIN = Number, str, bytes, Enum, range, np.ndarray, np.generic, dtype.Type, type(None), type(...)
_UNREPEATABLE = "random", "_random", "numpy.random", "time", "secrets"
_READING_METHODS = "construct", "cells", "name_cells", "keys", "values", "items"


class View:
    def __init__(self, value: Any, viewer: Viewer) -> None:
        vars(self).update(_value=value, _viewer=viewer)

    def __getattr__(self, name: str) -> Any:
        if name == "training" and isinstance(self._value, nn.Cell) and not self._viewer.fixes_mode:
            return self._viewer.record(Syntax(name, "{0}.training"), self)
        found = inspect.getattr_static(type(self._value), name, None)
        if isinstance(found, property) and isinstance(found.fget, FunctionType) and not is_framework(found.fget):
            return self._viewer.rebound(found.fget)(self)
        return self._viewer.view(getattr(self._value, name))

    def __setattr__(self, name: str, value: Any) -> None:
        raise Unfollowable(f"sets the attribute {name}")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._viewer.call(self._value, args, kwargs)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice) and isinstance(self._value, nn.SequentialCell | nn.CellList):
            return _Slice(tuple(self)[index])  # a real one would rename the parameters
        return self._viewer.view(self._value[index])

    def __iter__(self) -> Iterator[Any]:
        return map(self._viewer.view, self._value)

    def __len__(self) -> int:
        return len(self._value)

    def __bool__(self) -> bool:
        return bool(self._value)

    def __eq__(self, other: object) -> bool:
        return bool(self._value == real(other))

    def __hash__(self) -> int:
        return hash(self._value)


class _Slice(tuple[View, ...]):
    def __call__(self, value: Any) -> Any:
        for cell in self:
            value = cell(value)
        return value


class Viewer:
    def __init__(self, record: Callable[..., Symbol], call_cell: Callable[..., Any], fixes_mode: bool) -> None:
        self.record, self._call_cell, self.fixes_mode = record, call_cell, fixes_mode
        self._views: dict[int, View] = {}
        self._builtins = vars(builtins) | {
            "isinstance": lambda value, kinds: isinstance(_known(value), real(kinds)),
            "type": lambda value: self.view(type(_known(value))),
            "len": lambda value: record(Syntax("len", "len({0})"), value) if isinstance(value, Symbol) else len(value),
            "print": partial(record, Syntax("print", "print({rest})", 0)),
            "super": self._super,
        }

    def view(self, value: Any) -> Any:
        """Lists and dicts become read-only, since a change to them would be made once and never again."""
        if isinstance(value, (*_PLAIN, Symbol, View)):
            return value
        if isinstance(value, Tensor):
            return Symbol(value, self.record)
        if isinstance(value, list | tuple) and not isinstance(value, nn.Cell) and not hasattr(value, "_fields"):
            return tuple(map(self.view, value))
        if type(value) is dict:
            return MappingProxyType({key: self.view(item) for key, item in value.items()})
        return self._views.setdefault(id(value), View(value, self))

    def call(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(target, nn.Cell):
            return self._call_cell(target, args, kwargs)
        if isinstance(target, partial):
            return self.call(target.func, (*self.view(target.args), *args), {**self.view(target.keywords), **kwargs})
        if isinstance(target, MethodType) and isinstance(target.__self__, nn.Cell):
            return self._call_method(target, args, kwargs)
        has_symbols = any(refs_in(real((args, kwargs))))
        makes_operator = isinstance(target, type) and issubclass(target, ops.Primitive | nn.Cell) and not has_symbols
        if is_framework(target) and not makes_operator:
            return self.record(target, *args, **kwargs)
        home = _home(target)
        if any(home == name or home.startswith(f"{name}.") for name in _UNREPEATABLE):
            raise Unfollowable(f"calls {home}, which gives another value each time")
        if home.partition(".")[0] not in (*sys.stdlib_module_names, "numpy"):
            if isinstance(target, FunctionType):
                return self.rebound(target)(*args, **kwargs)
            if isinstance(target, MethodType) and isinstance(target.__func__, FunctionType):
                return self.rebound(target.__func__)(self.view(target.__self__), *args, **kwargs)
        if has_symbols:
            raise Unfollowable(f"passes a tensor or a size to {getattr(target, '__name__', type(target).__name__)}")
        return self.view(target(*real(args), **real(kwargs)))

    def rebound(self, function: FunctionType) -> FunctionType:
        """The same code, with views for its globals, its free variables and its defaults."""
        code = function.__code__
        for step in dis.get_instructions(code):
            if step.opname == "STORE_GLOBAL" or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars):
                raise Unfollowable(f"sets the outer variable {step.argval}")
        closure = tuple(CellType(self.view(cell.cell_contents)) for cell in function.__closure__ or ())
        scope = _Scope(function.__globals__, self.view, self._builtins)
        copy = FunctionType(code, scope, function.__name__, self.view(function.__defaults__), closure)
        copy.__kwdefaults__ = dict(self.view(function.__kwdefaults__ or {}))
        return copy

    def _call_method(self, method: MethodType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function, name = method.__func__, method.__name__
        is_inherited = _home(function) in (nn.Cell.__module__, nn.SequentialCell.__module__)
        if is_inherited and name in _READING_METHODS[1:]:
            found = method()
            return self.view(dict(found) if isinstance(found, Mapping) else tuple(found))
        is_wrapped = is_framework(function) and hasattr(function, "__wrapped__")
        if not isinstance(function, FunctionType) or is_wrapped or (is_inherited and name not in _READING_METHODS):
            raise Unfollowable(f"runs {name} through MindSpore's own machinery")
        return self.rebound(function)(self.view(method.__self__), *args, **kwargs)

    def _super(self, *args: Any) -> View:
        frame = sys._getframe(1)
        args = args or (frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]])
        return View(super(*real(args)), self)


class _Scope(dict[str, Any]):
    def __init__(self, names: dict[str, Any], view: Callable[[Any], Any], built_in: dict[str, Any]) -> None:
        super().__init__(__builtins__=built_in, __name__=names.get("__name__"))
        self._names, self._view = names, view

    def __missing__(self, name: str) -> Any:
        return self._view(self._names[name])


def real(value: Any) -> Any:
    """With what the views and symbols in it stand for."""

    def one(item: Any) -> Any:
        if isinstance(item, Symbol) and item.held is None:
            raise Unfollowable("reads a tensor by another name after an operator such as += changed it")
        if isinstance(item, Symbol | View):
            return item.held if isinstance(item, Symbol) else item._value
        if isinstance(item, MappingProxyType):
            return real(dict(item))
        if not isinstance(item, _PLAIN):
            raise Unfollowable(f"passes on a {type(item).__name__} that it made")
        return item

    return mapped(value, lambda item: item if isinstance(item, type) else one(item))


def is_framework(target: Any) -> bool:
    return isinstance(target, ops.Primitive) or _home(target).partition(".")[0] == "mindspore"


def _home(target: Any) -> str:
    """The module whose code runs, which for a decorated function is the decorator's."""
    if isinstance(target, FunctionType):
        return target.__globals__.get("__name__") or ""
    if isinstance(target, MethodType):
        return _home(target.__func__)
    owner = getattr(target, "__self__", None)
    if inspect.isbuiltin(target) and owner is not None:
        return owner.__name__ if isinstance(owner, ModuleType) else type(owner).__module__
    return getattr(target, "__module__", None) or type(target).__module__


def _known(value: Any) -> Any:
    value = real(value) if isinstance(value, Symbol | View | MappingProxyType) else value
    if isinstance(value, Ref):
        raise Unfollowable("asks for the type of an argument or a result")
    return value
