"""The components of the 2.x API, which YAML files configure, and the names that it also offers here."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from featherweight.experimental import common
    from featherweight.experimental.component import Component
    from featherweight.experimental.distillation import Distillation
    from featherweight.experimental.pruning import Pruning
    from featherweight.experimental.quantization import Quantization
    from featherweight.experimental.scheduler import Scheduler

__all__ = ["Component", "Distillation", "Pruning", "Quantization", "Scheduler", "common"]

# Each is in the module of its name, which is imported on first use.
_CLASSES = "Component", "Distillation", "Pruning", "Quantization", "Scheduler"
_SUBMODULES = "common", "data", "metric", *map(str.lower, _CLASSES)
_ELSEWHERE = {"Benchmark": "benchmark.fit", "MixedPrecision": "mix_precision.fit"}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name in _CLASSES:
        return getattr(import_module(f"{__name__}.{name.lower()}"), name)
    if name in _ELSEWHERE:  # `from ... import` would replace the words of an AttributeError
        raise ImportError(f"experimental.{name} is not supported. Use featherweight.{_ELSEWHERE[name]}.")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
