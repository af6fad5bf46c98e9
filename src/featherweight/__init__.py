"""The fastest model within the accuracy loss you accept."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from featherweight._version import __version__
from featherweight.engine.core.errors import FeatherweightError, InputError

if TYPE_CHECKING:
    from featherweight import compression, config, data, experimental, metric, model, quantization, training, utils
    from featherweight.config import (
        DistillationConfig,
        PostTrainingQuantConfig,
        QuantizationAwareTrainingConfig,
        WeightPruningConfig,
    )
    from featherweight.engine.pipeline.compress import compress
    from featherweight.engine.pipeline.result import Result
    from featherweight.engine.pipeline.shrink import shrink
    from featherweight.metric import METRICS, BaseMetric, Metric
    from featherweight.model import Model

__all__ = [
    "METRICS",
    "BaseMetric",
    "DistillationConfig",
    "FeatherweightError",
    "InputError",
    "Metric",
    "Model",
    "PostTrainingQuantConfig",
    "QuantizationAwareTrainingConfig",
    "Result",
    "WeightPruningConfig",
    "__version__",
    "compress",
    "compression",
    "config",
    "data",
    "experimental",
    "metric",
    "model",
    "quantization",
    "shrink",
    "training",
    "utils",
]

# Imported on first use, so that `import featherweight` loads no framework.
_HOMES = {
    "compress": "engine.pipeline.compress",
    "Result": "engine.pipeline.result",
    "PostTrainingQuantConfig": "config",
    "QuantizationAwareTrainingConfig": "config",
    "DistillationConfig": "config",
    "WeightPruningConfig": "config",
    "shrink": "engine.pipeline.shrink",
    "Model": "model",
    "BaseMetric": "metric",
    "METRICS": "metric",
    "Metric": "metric",
}
_SUBMODULES = "compression", "config", "data", "experimental", "metric", "model", "quantization", "training", "utils"


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
