"""Shrinks a convolutional network's image, step by step, for as long as the budget holds."""

from __future__ import annotations

from contextlib import suppress

from featherweight.engine.core.errors import RuntimeFailure
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.tuning.workbench import Candidate, Workbench


def try_resolutions(bench: Workbench, recipe: Recipe) -> Candidate | None:
    """Returns the one that was over budget.

    They are chosen by score and not by harm: another size moves the outputs far, but spoils fewer answers than a cut.
    """
    dials = bench.planner.dials(recipe)
    sizes = [(name, percent) for name, setting in dials.resolutions.items() for percent in setting.widths[1:]]
    # Branches may line up at some sizes only, which is no reason to give up the other cuts.
    with suppress(RuntimeFailure):
        for name, percent in sizes:
            candidate = bench.build(dials.turned(recipe, {name: percent}), f"images at {percent}%")
            passed = bench.verify(candidate)
            bench.discard_all_but()
            if not passed:
                return candidate
    return None
