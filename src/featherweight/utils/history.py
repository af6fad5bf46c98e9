"""Reads the history that tuning leaves in the workspace, in the shapes of the 2.x API."""

from __future__ import annotations

import logging
import math
import os
from contextlib import closing
from typing import Any

from featherweight.config import checks
from featherweight.engine.core.files import Scratch
from featherweight.engine.core.graph import HALF_MODES, INTEGER_MODES
from featherweight.engine.core.recipe import LayerChoice, Recipe
from featherweight.engine.tuning.archive import rebuild
from featherweight.engine.tuning.snapshot import Entry, Run, Snapshot

Result = tuple[float | list[float], list[float | None]]


def get_tuning_history(tuning_history_path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """One dict per config that was tuned. The path is of a workspace, or of the `history.snapshot` in it.

    A result is the score and a value per objective: seconds for `performance`, and megabytes for sizes.
    """
    return [_described(run) for run in Snapshot.load(tuning_history_path).runs]


def recover(fp32_model: Any, tuning_history_path: str | os.PathLike[str], num: int, **kwargs: object) -> Any:
    """The model of `history[num]` of the first config, as it was scored: a module for PyTorch, or else a wrapper."""
    from featherweight.model import Model

    for name in kwargs:
        logging.getLogger("featherweight").warning("%s has no effect on recover.", name)
    snapshot, original = Snapshot.load(tuning_history_path), Model(fp32_model)
    run = snapshot.runs[0]
    entry = run.entries[checks.whole(-len(run.entries), len(run.entries) - 1)("num", num)]
    if original.framework() != run.framework:
        raise checks.ArgumentError(
            f"The history is of a model for {run.framework}, and fp32_model is for {original.framework()}."
        )
    with closing(Scratch()) as scratch:
        wrapper = original.restored(path := rebuild(entry.files, snapshot.store, scratch.path / "trial").path)
        if run.framework == "pytorch":
            return wrapper.model
        wrapper.q_config = wrapper.q_config or original.q_config_for(path, entry.trial["recipe"])
    return wrapper


def operator_configs(entry: Entry) -> dict[tuple[str, str], dict[str, Any]]:
    """By each layer's name and type."""
    recipe = Recipe.from_dict(entry.trial["recipe"])
    return {
        (name, op): _operator_config(recipe.layers.get(name, LayerChoice("float")), recipe.observer)
        for name, op in entry.types.items()
    }


def _operator_config(choice: LayerChoice, observer: str) -> dict[str, Any]:
    if choice.mode in ("float", *HALF_MODES):
        dtype = "fp32" if choice.mode == "float" else choice.mode
        return {"weight": {"dtype": dtype}, "activation": {"dtype": dtype, "quant_mode": dtype}}
    scheme = choice.weights
    weight = {
        "dtype": "int8" if scheme.signed else "uint8",
        "bits": scheme.bits,
        "scheme": "sym" if scheme.symmetric else "asym",
        "granularity": "per_tensor" if scheme.granularity == "tensor" else "per_channel",
        **({"group_size": scheme.group_size} if scheme.group_size else {}),
    }
    if choice.mode not in INTEGER_MODES:
        return {"weight": weight, "activation": {"dtype": "fp32", "quant_mode": "weight_only"}}
    activation = {
        "dtype": "uint8",
        "quant_mode": choice.mode,
        "scheme": "sym" if choice.symmetric_input else "asym",
        "granularity": "per_tensor",
        "algorithm": (choice.observer or observer) if choice.mode == "static" else "minmax",
    }
    return {"weight": weight, "activation": activation}


def _described(run: Run) -> dict[str, Any]:
    history = [
        {
            "tune_cfg": {"op": operator_configs(entry), "trial_number": index + 1},
            "tune_result": _result(run, entry.scores, entry.trial["latency_ms"], entry.trial["bytes"]),
            "q_config": entry.trial["recipe"],
        }
        for index, entry in enumerate(run.entries)
    ]
    timed = (x.trial["latency_ms"] * x.trial["speedup"] for x in run.entries if x.trial["speedup"])
    return {
        "version": run.release,
        "cfg": run.config,
        "baseline": _result(run, run.scores, next(timed, None), run.bytes),
        "last_tune_result": history[-1]["tune_result"] if history else None,
        "best_tune_result": None if run.chosen is None else history[run.chosen]["tune_result"],
        "history": history,
    }


def _result(run: Run, scores: list[float | None], milliseconds: float | None, size: int) -> Result | None:
    if not scores:
        return None
    numbers = [math.nan if score is None else score for score in scores]
    values = {"performance": milliseconds and milliseconds / 1000, "accuracy": numbers[0]}
    objective = run.config["tuning_criterion"]["objective"]
    names = objective["objective"] if isinstance(objective, dict) else objective
    return numbers if len(numbers) > 1 else numbers[0], [values.get(name, size / 1e6) for name in names]
