"""Copies objects between this process and the instances that it starts, through its private scratch folder."""

from __future__ import annotations

import io
import sys
import traceback
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from featherweight.engine.core.errors import FeatherweightError

_NEVER_SENT = {"__main__", "featherweight", *sys.stdlib_module_names}  # cloudpickle sees to `__main__` itself


class CopyError(FeatherweightError):
    """An object cannot be copied to another process."""


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A hybridized Gluon block that has run holds a native handle, which it builds again if it has none.
        if type(value).__name__ == "CachedOp" and type(value).__module__.startswith("mxnet."):
            return type(None), ()
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.jit.ScriptModule):
            return torch.jit.load, (io.BytesIO(value.save_to_buffer()),)
        return super().reducer_override(value)


def send(value: object, path: Path) -> None:
    try:
        with ExitStack() as stack, path.open("wb") as file:
            for module in set(_unimportable_callers()):
                if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)
            _Pickler(file).dump(value)
    except OSError:
        raise
    except Exception as error:  # whatever an object's own methods raise
        raise CopyError(f"{type(error).__name__}: {error}") from error


def receive(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return cloudpickle.load(file)
    except Exception as error:
        raise CopyError(f"{type(error).__name__}: {error}") from error


def _unimportable_callers() -> Iterable[ModuleType]:
    """The modules whose import would call `fit` again, or would fail, as a test's may. Their code is sent instead."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        name = frame.f_globals.get("__name__", "")
        module, package = sys.modules.get(name), name.partition(".")[0]
        if module is None or module.__name__ != name or package in _NEVER_SENT:
            continue
        finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
        if frame.f_code.co_name == "<module>" or not any(finder.find_spec(package, None) for finder in finders):
            yield module
