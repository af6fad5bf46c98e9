"""Spends what is left of the budget on cuts: the largest saving whose least harmful allocation passes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from featherweight.engine.core.recipe import Recipe
from featherweight.engine.methods.dial import Dial
from featherweight.engine.tuning.aiming import harm_of, is_deeper, nearest, room, still_open
from featherweight.engine.tuning.allocation import Allocation, allocate
from featherweight.engine.tuning.cut_harms import measure_cut_harms
from featherweight.engine.tuning.cut_savings import size_savings, time_savings
from featherweight.engine.tuning.space import Space
from featherweight.engine.tuning.workbench import Workbench

_MOST_CANDIDATES = 6
# The first candidate aims at this much noise on the outputs, in dB, unless the budget is itself in dB.
_FIRST_DB = 20
# One candidate is trusted to say this much about how far to move.
_WIDEST_STEP = 8.0
# Each layer's ranks cost a pass to measure, so only the most promising layers get one.
_MOST_FACTORED = 8


@dataclass(frozen=True)
class CutOptions:
    allocations: list[Allocation]
    """All that were on offer, tried or not, from the least saving up."""
    recipe: Callable[[Allocation], Recipe]


def choose_cuts(bench: Workbench, space: Space, recipe: Recipe) -> CutOptions | None:
    """Returns None if the model has nothing to cut. The layers keep the modes and the methods of `recipe`."""
    dials = bench.planner.dials(recipe)
    if not (worthwhile := _worth_measuring(bench, space, recipe)):
        return None
    harms = measure_cut_harms(dials.model, worthwhile, bench.samples.cut_probe, bench.progress)
    if not (usable := [dial for dial in worthwhile if dial.name in harms]):
        return None
    savings, merging = (time_savings if bench.goal.kind == "speed" else size_savings)(bench, recipe, usable)
    options = [x for x in allocate(harms, savings, merging, dials.rivals(harms)) if is_deeper(x)]
    offered = CutOptions(options, lambda allocation: dials.turned(recipe, allocation.widths))
    aim = 10 ** (-(bench.baseline.limit if bench.baseline.metric == "sqnr" else _FIRST_DB) / 10)
    for _ in range(_MOST_CANDIDATES):
        if not options:
            break
        chosen = nearest(options, aim)
        candidate = bench.build(offered.recipe(chosen), f"cuts that save {chosen.saving:.0%}")
        options = still_open(options, chosen, bench.verify(candidate))
        aim = harm_of(chosen) * room(bench.baseline, candidate.verdict, _WIDEST_STEP)
        bench.discard_all_but()
    return offered


def _worth_measuring(bench: Workbench, space: Space, recipe: Recipe) -> list[Dial]:
    dials, for_speed = bench.planner.dials(recipe), bench.goal.kind == "speed"
    layers, written = dials.model.graph.layers, bench.planner.stage(recipe).model.graph.layers
    free = [x for x in dials.by_name.values() if not any(space.rule_for(layers[name]) for name in x.layers)]
    # A layer that is joined to others later has no mode of its own to hand to its factors.
    alone = [x.name for x in free if x.kind == "ranks" and x.layers[0] in written]
    promise = {name: dials.factorer.promise(name, for_speed) for name in alone}
    factored = sorted(filter(promise.__getitem__, alone), key=promise.__getitem__)[-_MOST_FACTORED:]
    return [x for x in free if {"ranks": x.name in factored, "tokens": for_speed}.get(x.kind, True)]
