"""Reads a config as a goal and a search space, and accounts for the settings that are neither."""

from __future__ import annotations

from dataclasses import replace

from featherweight.config import PostTrainingQuantConfig, TuningCriterion
from featherweight.config.checks import ArgumentError
from featherweight.config.post_training import AUTO, DYNAMIC, STATIC, WEIGHT_ONLY
from featherweight.config.quantizing import QuantConfig
from featherweight.engine.core.graph import Mode
from featherweight.engine.tuning.space import Goal, Space
from featherweight.quantization.log import Log
from featherweight.quantization.rules import Rules

_FIRST_MODES: dict[str, tuple[Mode, ...]] = {
    STATIC: ("static", "dynamic", "weight_only"),
    DYNAMIC: ("dynamic", "weight_only"),
    AUTO: Space.first_modes,
    WEIGHT_ONLY: ("weight_only",),
}
_DATA_DRIVEN = "smooth_quant", "fast_bias_correction", "weight_correction"
_READ_RECIPES = *_DATA_DRIVEN, "smooth_quant_args", *(f"{x}_conv_or_matmul_quantization" for x in ("first", "last"))
_ONE_SEARCH = "there is one search, which gives precision back to the layers that do the most harm"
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
    if conf.quant_level == 0:
        log.no_effect("quant_level=0", _ONE_SEARCH)
    if tuning.strategy not in ("basic", "auto"):
        log.no_effect(f"strategy={tuning.strategy!r}", _ONE_SEARCH)
    if tuning.strategy_kwargs:
        log.no_effect("strategy_kwargs", _ONE_SEARCH)
    for name, value in getattr(conf, "recipes", {}).items():
        if name not in _READ_RECIPES and value != defaults.recipes[name]:
            log.no_effect(f"recipes[{name!r}]", "there is no such choice here")


def goal_for(tuning: TuningCriterion, log: Log) -> Goal:
    goal = Goal("integers", max_scored=tuning.max_trials, seconds=tuning.timeout or None)
    if not tuning.timeout:
        return replace(goal, first_pass=True)
    objective = next((name for name in tuning.objective_names if name != "accuracy"), None)
    for name in tuning.objective_names:
        if name != objective:
            log.no_effect(f"The objective {name!r}", "tuning seeks one of speed and size, within the accuracy goal")
    if objective == "performance":
        return replace(goal, kind="speed", must_gain=False)
    return replace(goal, kind="size", must_gain=False) if objective else goal


def space_for(conf: PostTrainingQuantConfig, rules: Rules, log: Log, *, calibrated: bool) -> Space:
    """A recipe that is on is always applied. One that is off is left to the search, which keeps it if it helps."""
    space, recipes = Space(_FIRST_MODES[conf.approach], rules.layer_rules), conf.recipes
    if not calibrated:
        if conf.approach in (STATIC, AUTO):
            raise ArgumentError("Static quantization needs a calib_dataloader. Pass one, or use approach='dynamic'.")
        if rules.wants_feedback:
            raise ArgumentError("The algorithm GPTQ needs a calib_dataloader. Pass one, or use RTN.")
        for name in filter(recipes.get, _DATA_DRIVEN):
            log.no_effect(f"recipes[{name!r}]", "it needs a calib_dataloader")
        return replace(space, rescalings=("none",), roundings=("nearest",), bias_corrections=(False,))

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
    if recipes["weight_correction"] or rules.wants_feedback:
        space = replace(space, roundings=("feedback",))
    return space
