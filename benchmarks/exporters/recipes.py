"""The race's recipes, and those that graphs such as these call for."""

from __future__ import annotations

from dataclasses import replace

from benchmarks.exporters.rules import BUDGET_DB
from benchmarks.race import recipes as race
from benchmarks.race.recipes import Recipe
from benchmarks.race.results import ONNXRUNTIME
from benchmarks.race.traits import Traits

RANKING_ROWS = 4


def recipes(traits: Traits, saturates: bool, seconds: float) -> list[Recipe]:
    """With `reduce_range` only on a CPU that needs it: elsewhere it runs as fast and loses 6 dB on the weights."""
    found = [recipe for recipe in race.recipes(traits, saturates, seconds) if recipe.builder != "nncf:with_control"]
    label = "ORT dynamic, per channel, not `Conv`"  # whose dynamic kernel is slower than float
    settings = {"per_channel": True, "ops": ["MatMul", "LSTM"], "subgraphs": traits.subgraphs}
    found += race.both_ranges("dynamic-matmul", label, "ort:dynamic", **settings)
    if not traits.transformer:
        op = "Conv" if traits.convolutions else "MatMul"
        found += race.both_ranges(op.lower(), f"ORT static, `{op}` only", "ort:static", ops=[op])
    control = {"transformer": traits.transformer, "decibels": BUDGET_DB, "ranking_rows": RANKING_ROWS}
    found.append(Recipe("nncf-control", "NNCF with accuracy control", "nncf:with_fidelity_control", control))
    return [
        replace(recipe, runtimes=(ONNXRUNTIME,), time_cap=seconds)
        for recipe in found
        if saturates or not recipe.settings.get("reduce_range")
    ]
