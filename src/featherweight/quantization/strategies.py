"""Reads `TuningCriterion` and `quant_level` as the search's goal and policy."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from featherweight.config import TuningCriterion, checks, options
from featherweight.config.quantizing import QuantConfig
from featherweight.engine.tuning.policies.sampled import require_packages
from featherweight.engine.tuning.space import Goal, Objective, Strategy
from featherweight.quantization.log import Log

HESSIAN_LOSS = "hawq_v2_loss"

_OBJECTIVES: dict[str, Objective] = {
    "performance": "speed",
    "modelsize": "size",
    "footprint": "memory",
    "accuracy": "score",
}
_ARGUMENTS = {"mse_v2": ("confidence_batches",), "hawq_v2": ("confidence_batches", HESSIAN_LOSS)}
_ROWS_PER_CONFIDENCE_BATCH = 8


def goal_for(tuning: TuningCriterion, log: Log) -> Goal:
    goal, names = Goal("integers", max_scored=tuning.max_trials, seconds=tuning.timeout or None), tuning.objective_names
    if not tuning.timeout:
        if names != ["performance"]:
            log.no_effect("objective", "with timeout=0 the first trial that passes is the result")
        return replace(goal, first_pass=True)
    if leading := next((name for name in names if name != "accuracy"), None):
        goal = replace(goal, kind="speed" if leading == "performance" else "size", must_gain=False)
    # The search has its own way with speed or size alone, which allows for the noise in timings.
    return goal if names in (["performance"], ["modelsize"]) else replace(goal, weights=_weights(tuning))


def _weights(tuning: TuningCriterion) -> dict[Objective, float]:
    given: dict[str, Any] = tuning.objective if isinstance(tuning.objective, dict) else {"objective": tuning.objective}
    weights = {}
    for index, name in enumerate(given["objective"]):
        weight = given["weight"][index] if "weight" in given else 1.0
        # The score's direction is the accuracy criterion's, and the others are times and sizes.
        is_reversed = name != "accuracy" and "higher_is_better" in given and given["higher_is_better"][index]
        weights[_OBJECTIVES[name]] = -weight if is_reversed else weight
    return weights


def policy_for(conf: QuantConfig) -> str | None:
    """None for the default search."""
    if conf.quant_level == 0:
        return "conservative"
    return (
        conf.tuning_criterion.strategy if conf.quant_level == 1 and conf.tuning_criterion.strategy != "auto" else None
    )


def strategy_for(conf: QuantConfig, log: Log) -> Strategy:
    tuning, policy = conf.tuning_criterion, policy_for(conf)
    if tuning.strategy not in ("basic", "auto", policy):
        log.no_effect(f"strategy={tuning.strategy!r}", "it needs quant_level=1")
    require_packages(policy or "")
    arguments = dict(tuning.strategy_kwargs or {})
    for name in [name for name in arguments if name not in _ARGUMENTS.get(policy or "", ())]:
        log.no_effect(f"strategy_kwargs[{name!r}]", f"the strategy {policy or 'auto'} does not read it")
        del arguments[name]
    if not callable(loss := arguments.get(HESSIAN_LOSS, callable)):
        raise checks.expected(HESSIAN_LOSS, "a function of the model's output and the label", loss)
    batches = checks.optional(checks.whole(1))("confidence_batches", arguments.get("confidence_batches"))
    return Strategy(policy, options.random_seed % 2**32, batches and batches * _ROWS_PER_CONFIDENCE_BATCH)
