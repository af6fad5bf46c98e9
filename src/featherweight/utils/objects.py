"""Helpers for Python objects of any kind."""

from __future__ import annotations

import functools
import sys
import threading
from collections import deque
from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any, TypeVar

from featherweight.config import checks

Instance = TypeVar("Instance")


class LazyImport:
    """Stands for a module, which is imported when an attribute is read, or for "module.function" when called."""

    def __init__(self, module_name: str) -> None:
        self.module_name = checks.text("module_name", module_name)

    def __repr__(self) -> str:
        return f"LazyImport({self.module_name!r})"

    def __getattr__(self, name: str) -> Any:
        # Asked by copy, pickle and inspect, which should not set off the import.
        if "module_name" not in vars(self) or name in ("__deepcopy__", "__setstate__", "__wrapped__"):
            raise AttributeError(name)
        module = import_module(self.module_name)
        if hasattr(module, name):
            return getattr(module, name)
        try:
            return import_module(f"{self.module_name}.{name}")
        except ModuleNotFoundError as error:
            if error.name != f"{self.module_name}.{name}":
                raise
        raise AttributeError(f"module {self.module_name!r} has no attribute or submodule {name!r}")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module, _, function = self.module_name.rpartition(".")
        if not module:
            raise checks.expected("a LazyImport that is called", "like 'module.function'", self.module_name)
        return getattr(import_module(module), function)(*args, **kwargs)


def singleton(cls: type[Instance]) -> Callable[..., Instance]:
    """Replaces a class with a function that always returns the first instance, whatever its later arguments."""
    made: list[Instance] = []
    lock = threading.RLock()

    @functools.wraps(cls, updated=())
    def instance(*args: Any, **kwargs: Any) -> Instance:
        with lock:
            if not made:
                made.append(cls(*args, **kwargs))
        return made[0]

    return instance


def get_size(obj: object, seen: set[int] | None = None) -> int:
    """The bytes of an object and all that it holds, each object once. `seen` has the ids that are counted already."""
    seen = set() if seen is None else seen
    size, pending = 0, [obj]
    counted = []  # kept alive, or a later object could get one's id
    while pending:
        if id(item := pending.pop()) in seen:
            continue
        seen.add(id(item))
        counted.append(item)
        size += sys.getsizeof(item)
        if isinstance(item, type | ModuleType | FunctionType | LazyImport):
            continue
        if isinstance(item, Mapping):
            pending += [*item, *item.values()]
        elif isinstance(item, list | tuple | set | frozenset | deque):
            pending += item
        else:
            size += _outside_bytes(item)
            pending += [vars(item)] if hasattr(item, "__dict__") else []
    return size


def _outside_bytes(item: Any) -> int:
    """The values of an array, a tensor or a protobuf message, where `sys.getsizeof` does not see them."""
    kind = type(item)
    if hasattr(kind, "flags") and hasattr(kind, "nbytes"):
        return 0 if item.flags.owndata else item.nbytes
    if hasattr(kind, "element_size") and hasattr(kind, "numel"):
        return item.element_size() * item.numel()
    if hasattr(kind, "asnumpy"):
        return item.asnumpy().nbytes
    return item.ByteSize() if hasattr(kind, "ByteSize") else 0


def equal_dicts(
    d1: Mapping[Any, Any],
    d2: Mapping[Any, Any],
    compare_keys: Collection[Any] | None = None,
    ignore_keys: Collection[Any] | None = None,
) -> bool:
    """Whether they are equal in `compare_keys`, or in all but `ignore_keys`. Both name top-level keys."""
    if compare_keys is not None and ignore_keys is not None:
        raise checks.ArgumentError("Pass compare_keys or ignore_keys, not both.")
    wanted, ignored = ([keys] if isinstance(keys, str) else keys for keys in (compare_keys, ignore_keys))
    first, second = (
        {key: value for key, value in d.items() if (wanted is None or key in wanted) and key not in (ignored or ())}
        for d in (d1, d2)
    )
    return first == second
