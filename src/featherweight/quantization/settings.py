"""Reads a config as a search space, and accounts for the settings that change nothing."""

from __future__ import annotations

from dataclasses import replace

from featherweight.config import MixedPrecisionConfig, PostTrainingQuantConfig
from featherweight.config.checks import ArgumentError
from featherweight.config.post_training import AUTO, DYNAMIC, STATIC, WEIGHT_ONLY
from featherweight.config.quantizing import QuantConfig
from featherweight.engine.backends.onnx.forms import FORMS
from featherweight.engine.core.graph import HALF_MODES, Mode
from featherweight.engine.tuning.space import Space
from featherweight.quantization.log import Log
from featherweight.quantization.rules import Rules

_FIRST_MODES: dict[str, tuple[Mode, ...]] = {
    STATIC: ("static", "dynamic", "weight_only"),
    DYNAMIC: ("dynamic", "weight_only"),
    AUTO: Space.first_modes,
    WEIGHT_ONLY: ("weight_only",),
}
_DATA_DRIVEN = "smooth_quant", "fast_bias_correction", "weight_correction"
_IDLE_RECIPES = {
    "gemm_to_matmul": "a Gemm is always written as a MatMul, which loads as the same kernel",
    **dict.fromkeys(("layer_wise_quant", "layer_wise_quant_args"), "the whole model is loaded at once"),
    **dict.fromkeys(("rtn_args", "gptq_args"), "rounding has no options beyond those of op_type_dict"),
    "awq_args": "AWQ searches its scales and its clipping, and always folds the scales away",
    **dict.fromkeys(("teq_args", "autoround_args"), "the algorithms are RTN, GPTQ and AWQ"),
}
_IDLE = {
    "domain": "methods are chosen by measurement",
    "inputs": "the model has its own",
    "outputs": "the model has its own",
    "diagnosis": "the result's `report` always has each layer's error",
    "ni_workload_name": "nothing is sent to Neural Insights",
}


def check_settings(conf: QuantConfig, log: Log) -> None:
    """Refuses what would give a model for other hardware than was asked for, and logs what changes nothing."""
    defaults, tuning = PostTrainingQuantConfig(), conf.tuning_criterion
    for name in ("device", "backend"):
        if getattr(conf, name) != getattr(defaults, name):
            raise ArgumentError(
                f"{name}={getattr(conf, name)!r} is not supported: models are written for, and verified on, "
                f"a CPU, wherever they are trained. Use {name}={getattr(defaults, name)!r}."
            )
    if tuning.strategy == "sigopt":
        raise ArgumentError("strategy='sigopt' is not supported: tuning uses no outside service. Leave strategy out.")
    for name, reason in _IDLE.items():
        if hasattr(conf, name) and getattr(conf, name) != getattr(defaults, name):
            log.no_effect(name, reason)
    if conf.quant_format == "QOperator":
        log.no_effect("quant_format='QOperator'", "Q/DQ pairs are written, which load as the same integer kernels")
    for name, value in getattr(conf, "recipes", {}).items():
        if name in _IDLE_RECIPES and value != defaults.recipes[name]:
            log.no_effect(f"recipes[{name!r}]", _IDLE_RECIPES[name])


def half_modes(conf: MixedPrecisionConfig) -> tuple[Mode, ...]:
    return tuple(x for x in HALF_MODES if x in conf.precisions and x not in conf.excluded_precisions)


def space_for(conf: QuantConfig, rules: Rules, log: Log, *, calibrated: bool) -> Space:
    """A recipe that is on is always applied. One that is off is left to the search, which keeps it if it helps."""
    if isinstance(conf, MixedPrecisionConfig):
        return _without_methods(Space(half_modes(conf), rules.layer_rules, tries_rewrites=False))
    assert isinstance(conf, PostTrainingQuantConfig)
    recipes = conf.recipes
    tries_rewrites = recipes["graph_optimization_level"] != "DISABLE_ALL"
    space = Space(_FIRST_MODES[conf.approach], rules.layer_rules, tries_rewrites=tries_rewrites)
    if not calibrated:
        if conf.approach in (STATIC, AUTO):
            raise ArgumentError("Static quantization needs a calib_dataloader. Pass one, or use approach='dynamic'.")
        for algorithm in filter(rules.asks_for, ("GPTQ", "AWQ")):
            raise ArgumentError(f"The algorithm {algorithm} needs a calib_dataloader. Pass one, or use RTN.")
        for name in filter(recipes.get, _DATA_DRIVEN):
            log.no_effect(f"recipes[{name!r}]", "it needs a calib_dataloader")
        return _without_methods(space)

    smoothing = dict(recipes["smooth_quant_args"])
    if recipes["smooth_quant"]:
        space = replace(space, rescalings=("smooth_folded" if smoothing.pop("folding", False) else "smooth",))
        if (alpha := smoothing.pop("alpha", "auto")) != "auto":
            space = replace(space, alphas=tuple(map(float, alpha if isinstance(alpha, list) else [alpha])))
    for name in smoothing:
        reason = "only alpha and folding are read" if recipes["smooth_quant"] else "smooth_quant is off"
        log.no_effect(f"smooth_quant_args[{name!r}]", reason)
    if recipes["fast_bias_correction"]:
        space = replace(space, bias_corrections=(True,))
    if recipes["weight_correction"] or rules.asks_for("GPTQ"):
        space = replace(space, roundings=("feedback",))
    return space


def _without_methods(space: Space) -> Space:
    return replace(space, rescalings=("none",), roundings=("nearest",), bias_corrections=(False,))


def log_onnx_recipes(conf: QuantConfig, log: Log) -> None:
    """For a model of another framework."""
    for name in (*FORMS, "graph_optimization_level"):
        if getattr(conf, "recipes", {}).get(name):
            log.no_effect(f"recipes[{name!r}]", "it is for ONNX models")
