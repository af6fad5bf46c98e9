"""The fastest model within the accuracy loss you accept."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from featherweight._version import __version__
from featherweight.engine.core.errors import FeatherweightError, InputError

if TYPE_CHECKING:
    from featherweight import (
        adaptor,
        benchmark,
        compression,
        conf,
        config,
        data,
        experimental,
        metric,
        mix_precision,
        model,
        quantization,
        training,
        utils,
    )
    from featherweight import mindspore as mindspore
    from featherweight.config import (
        DistillationConfig,
        MixedPrecisionConfig,
        PostTrainingQuantConfig,
        QuantizationAwareTrainingConfig,
        WeightPruningConfig,
    )
    from featherweight.engine.pipeline.compress import compress
    from featherweight.engine.pipeline.result import Result
    from featherweight.engine.pipeline.shrink import shrink
    from featherweight.metric import METRICS, BaseMetric, Metric
    from featherweight.model import Model
    from featherweight.utils import set_random_seed, set_resume_from, set_tensorboard, set_workspace

__all__ = [
    "METRICS",
    "BaseMetric",
    "DistillationConfig",
    "FeatherweightError",
    "InputError",
    "Metric",
    "MixedPrecisionConfig",
    "Model",
    "PostTrainingQuantConfig",
    "QuantizationAwareTrainingConfig",
    "Result",
    "WeightPruningConfig",
    "__version__",
    "adaptor",
    "benchmark",
    "compress",
    "compression",
    "conf",
    "config",
    "data",
    "experimental",
    "metric",
    "mix_precision",
    "model",
    "quantization",
    "set_random_seed",
    "set_resume_from",
    "set_tensorboard",
    "set_workspace",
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
    "MixedPrecisionConfig": "config",
    "shrink": "engine.pipeline.shrink",
    "Model": "model",
    "BaseMetric": "metric",
    "METRICS": "metric",
    "Metric": "metric",
    "set_random_seed": "utils",
    "set_resume_from": "utils",
    "set_tensorboard": "utils",
    "set_workspace": "utils",
}
# `mindspore` is not in `__all__`: a star import would need that framework, and hide it behind our package.
_SUBMODULES = {*__all__, "mindspore"} - {*_HOMES, *globals()}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
