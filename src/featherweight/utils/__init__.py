"""Helpers of the 2.x API."""

from importlib import import_module
from types import ModuleType

from featherweight.utils.settings import set_random_seed, set_resume_from, set_tensorboard, set_workspace

__all__ = ["set_random_seed", "set_resume_from", "set_tensorboard", "set_workspace"]


def __getattr__(name: str) -> ModuleType:
    if name not in ("constant", "logger", "pytorch", "utility"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
