"""Spends what is left of the budget on cuts: the largest saving whose least harmful allocation passes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from featherweight.engine.core.recipe import Recipe
from featherweight.engine.tuning.allocation import Allocation, allocate
from featherweight.engine.tuning.cut_harms import measure_cut_harms
from featherweight.engine.tuning.cut_savings import size_savings, time_savings
from featherweight.engine.tuning.space import Space
from featherweight.engine.tuning.workbench import TIMING_NOISE, Candidate, Workbench

_MOST_CANDIDATES = 6
# The first candidate aims at this much noise on the outputs, in dB, unless the budget is itself in dB.
_FIRST_DB = 20
# One candidate is trusted to say this much about how far to move, and the next aims a little short of the limit.
_WIDEST_STEP, _AIM = 8.0, 0.9


@dataclass(frozen=True)
class CutOptions:
    allocations: list[Allocation]
    """All that were on offer, tried or not, from the least saving up."""
    recipe: Callable[[Allocation], Recipe]


def choose_cuts(bench: Workbench, space: Space, recipe: Recipe) -> CutOptions | None:
    """Returns None if the model has nothing to cut. The layers keep the modes and the methods of `recipe`."""
    cutter = bench.planner.cutter(recipe)
    layers = cutter.model.graph.layers
    names = [x.name for x in cutter.bundles.values() if not any(space.rule_for(layers[name]) for name in x.layers)]
    if not names:
        return None
    harms = measure_cut_harms(cutter, names, bench.samples.cut_probe, bench.progress)
    savings = (time_savings if bench.goal.kind == "speed" else size_savings)(bench, recipe, names)
    options = [x for x in allocate(harms, savings) if _gain(x) > TIMING_NOISE]

    def with_cuts(allocation: Allocation) -> Recipe:
        cuts = {name: count for name, count in allocation.widths.items() if count < cutter.bundles[name].units}
        return replace(recipe, cuts=cuts)

    offered = CutOptions(options, with_cuts)
    aim = 10 ** (-(bench.baseline.limit if bench.baseline.metric == "sqnr" else _FIRST_DB) / 10)
    for _ in range(_MOST_CANDIDATES):
        if not options:
            break
        chosen = min(options, key=lambda option: abs(math.log(max(option.harm, 1e-30) / aim)))
        candidate = bench.build(with_cuts(chosen), f"cuts that save {chosen.saving:.0%}")
        if bench.verify(candidate):
            options = [option for option in options if _gain(option) > TIMING_NOISE * _gain(chosen)]
        else:
            options = [option for option in options if _gain(option) * TIMING_NOISE < _gain(chosen)]
        aim = max(chosen.harm, 1e-30) * _room(bench, candidate)
        bench.discard_all_but()
    return offered


def _gain(allocation: Allocation) -> float:
    return 1 / max(1 - allocation.saving, 0.01)


def _room(bench: Workbench, candidate: Candidate) -> float:
    """By what factor its harm may grow, taking the loss to grow in step."""
    if candidate.verdict is None:
        return 1 / _WIDEST_STEP
    spent = bench.baseline.share_spent(candidate.verdict.cautious_score)
    return min(max(_AIM / max(spent, 1e-9), 1 / _WIDEST_STEP), _WIDEST_STEP)
