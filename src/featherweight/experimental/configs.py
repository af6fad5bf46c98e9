"""States the `quantization` and `tuning` sections as the config objects of `fit`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from featherweight.config import (
    AccuracyCriterion,
    PostTrainingQuantConfig,
    QuantizationAwareTrainingConfig,
    TuningCriterion,
)
from featherweight.config.post_training import DYNAMIC
from featherweight.experimental.scoring import higher_is_better
from featherweight.experimental.settings import Settings

# 2.x counts the bits beside the sign.
_FULL_WIDTH = 7


def approach_of(settings: Settings) -> str:
    """The framework onnxrt_integerops is 2.x's name for dynamic quantization in ONNX."""
    is_dynamic = settings["model.framework"] == "onnxrt_integerops" and not settings.states("quantization.approach")
    return DYNAMIC if is_dynamic else settings["quantization.approach"]


def post_training_config(settings: Settings, metric: object = None) -> PostTrainingQuantConfig:
    return PostTrainingQuantConfig(
        approach=approach_of(settings),
        domain=settings["model.domain"] or "auto",
        recipes=settings["quantization.recipes"],
        calibration_sampling_size=settings["quantization.calibration.sampling_size"],
        diagnosis=bool(settings["tuning.diagnosis"]),
        **_shared(settings, metric),
    )


def aware_config(settings: Settings, metric: object = None) -> QuantizationAwareTrainingConfig:
    idle = "quantization.calibration", "quantization.recipes", "model.domain", "tuning.diagnosis"
    settings.warn_idle(dict.fromkeys(idle, "it is for quantization after training"))
    return QuantizationAwareTrainingConfig(model_name=settings["model.name"], **_shared(settings, metric))


def _shared(settings: Settings, metric: object) -> dict[str, Any]:
    goal, section = settings["tuning.accuracy_criterion"], settings["quantization"]
    kind = "absolute" if "absolute" in goal else "relative"
    levels = section.quant_level, settings["quant_level"], 1 if settings.states("tuning.strategy") else "auto"
    everywhere = section.model_wise
    by_type: dict[str, Any] = ({".*": {}} if any(everywhere.values()) else {}) | (section.optype_wise or {})
    return {
        "device": settings["device"],
        "inputs": settings["model.inputs"],
        "outputs": settings["model.outputs"],
        "op_type_dict": {key: _operator(x, everywhere, settings) for key, x in by_type.items()},
        "op_name_dict": {key: _operator(x, everywhere, settings) for key, x in (section.op_wise or {}).items()},
        "reduce_range": section.reduce_range,
        "quant_format": section.quant_format or ("QDQ" if settings["model.framework"] == "onnxrt_qdq" else "default"),
        "excluded_precisions": ["bf16"] if settings["use_bf16"] is False else [],
        "quant_level": next(level for level in levels if level is not None),
        "accuracy_criterion": AccuracyCriterion(higher_is_better(settings, metric), kind, goal[kind]),
        "tuning_criterion": _tuning(settings["tuning"]),
    }


def _tuning(tuning: Any) -> TuningCriterion:
    arguments = {key: value for key, value in tuning.strategy.items() if key != "name"}
    limits = tuning.exit_policy.timeout, tuning.exit_policy.max_trials
    return TuningCriterion(
        tuning.strategy.name, arguments or None, *limits, tuning.multi_objectives or tuning.objective
    )


def _operator(own: Mapping[str, Any], everywhere: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    weight, activation = ({**everywhere.get(part, {}), **own.get(part, {})} for part in ("weight", "activation"))
    if narrower := [math.ceil(x) + 1 for x in weight.pop("bit", ()) if x != _FULL_WIDTH]:
        weight.setdefault("bits", narrower)
    if activation.pop("compute_dtype", None):
        settings.log.no_effect("compute_dtype", "kernels take the type that is fastest on this CPU")
    return {"weight": weight, "activation": activation}
