"""What a recipe cuts, in the report's form."""

from __future__ import annotations

from featherweight.engine.core.recipe import Recipe
from featherweight.engine.methods.planner import Planner
from featherweight.engine.report.formatting import counted
from featherweight.engine.report.schema import CutSummary


def cut_summaries(planner: Planner, recipe: Recipe) -> list[CutSummary]:
    if not recipe.cuts:
        return []
    dials, summaries = planner.dials(recipe), []
    for name, dial in dials.settings.items():
        if name in recipe.cuts or name in dials.cutter.bundles:
            whole = dial.widths[0]
            summaries.append(CutSummary(dial.layers[-1], dial.kind, recipe.cuts.get(name, whole), whole))
    return summaries


def cuts_in_words(planner: Planner, recipe: Recipe) -> list[str]:
    described = planner.dials(recipe).described(recipe.cuts) if recipe.cuts else []
    return described + [f"{counted(recipe.distilled, 'step')} of distillation"] * bool(recipe.distilled)
