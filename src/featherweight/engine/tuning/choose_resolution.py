"""Shrinks a convolutional network's image, step by step, for as long as the budget holds."""

from __future__ import annotations

from contextlib import suppress

from featherweight.engine.core.errors import RuntimeFailure
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.tuning.workbench import Workbench


def try_resolutions(bench: Workbench, recipe: Recipe) -> None:
    """By score and not by harm: another size moves the outputs far, but not towards wrong answers as cuts do."""
    dials = bench.planner.dials(recipe)
    for name, setting in dials.resolutions.items():
        # Branches may line up at some sizes only, which is no reason to give up the other cuts.
        with suppress(RuntimeFailure):
            for percent in setting.widths[1:]:
                passed = bench.verify(bench.build(dials.turned(recipe, {name: percent}), f"{percent}% of the pixels"))
                bench.discard_all_but()
                if not passed:
                    break
