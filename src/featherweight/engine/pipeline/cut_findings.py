"""What a recipe cuts, in the report's form."""

from __future__ import annotations

from featherweight.engine.core.recipe import Recipe
from featherweight.engine.methods.planner import Planner
from featherweight.engine.report.formatting import counted
from featherweight.engine.report.schema import CutSummary


def cut_summaries(planner: Planner, recipe: Recipe) -> list[CutSummary]:
    bundles = planner.cutter(recipe).bundles.values() if recipe.cuts else ()
    return [CutSummary(x.name, x.kind, recipe.cuts.get(x.name, x.units), x.units) for x in bundles]


def cuts_in_words(planner: Planner, recipe: Recipe) -> list[str]:
    cuts, described = cut_summaries(planner, recipe), []
    for kind in dict.fromkeys(cut.kind for cut in cuts):
        alike = [cut for cut in cuts if cut.kind == kind]
        if gone := sum(cut.units - cut.kept for cut in alike):
            described.append(f"{gone:,} of {sum(cut.units for cut in alike):,} {kind} cut")
    return described + [f"{counted(recipe.distilled, 'step')} of distillation"] * bool(recipe.distilled)
