"""Spends what is left of the budget on cuts: the largest saving whose least harmful allocation passes."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from featherweight.engine.core.recipe import Recipe
from featherweight.engine.methods.dial import Dial
from featherweight.engine.tuning.aiming import Aim, is_deeper
from featherweight.engine.tuning.allocation import Allocation, Merging, allocate, without_slight
from featherweight.engine.tuning.cut_harms import measure_cut_harms
from featherweight.engine.tuning.cut_savings import Savings, size_savings, time_savings
from featherweight.engine.tuning.space import Space
from featherweight.engine.tuning.workbench import Candidate, Workbench

_MOST_CANDIDATES = 6
# The first candidate aims at this sum of harms, in dB, unless the budget is itself in dB. Together they do more.
_FIRST_DB, _UNDER_INT8_DB = 24, 3
_WIDEST_STEP = 8.0
# Each layer's ranks cost a pass to measure, so only the most promising layers get one.
_MOST_FACTORED = 8
# To cut one bundle is to repair all those after it, which is not worth doing for less.
_WORTH_A_REPAIR = 0.01
# A milder cut aims at this share of the harm, and needs this many times the time, of the one that passed.
_MILDER, _TIME_TO_SPARE = 0.5, 1.5


@dataclass(frozen=True)
class Tried:
    allocation: Allocation
    passed: bool
    seconds: float


@dataclass(frozen=True)
class CutOptions:
    allocations: list[Allocation]
    """All that were on offer, tried or not, from the least saving up."""
    aim: Aim
    recipe: Callable[[Allocation], Recipe]
    tried: list[Tried] = field(default_factory=list)


def offer_cuts(bench: Workbench, space: Space, recipe: Recipe) -> CutOptions | None:
    """Returns None if the model has nothing to cut. The layers keep the modes and the methods of `recipe`."""
    dials = bench.planner.dials(recipe)
    harms = bench.remember("harms of cuts", Savings, partial(_harms, bench, space, recipe), recipe)
    if not (usable := [dials.by_name[name] for name in harms]):
        return None
    measure = partial(time_savings if bench.goal.kind == "speed" else size_savings, bench, recipe, usable)
    savings, merging = bench.remember("savings of cuts", tuple[Savings, Merging], measure, recipe)
    bundles, found = savings.keys() & dials.cutter.bundles, allocate(harms, savings, merging, dials.rivals(harms))
    options = list(filter(is_deeper, (without_slight(x, bundles, savings, _WORTH_A_REPAIR) for x in found)))
    aim = Aim(options, bench.remember("first harm", float, partial(_first_harm, bench)), _WIDEST_STEP)
    return CutOptions(options, aim, lambda allocation: dials.turned(recipe, allocation.widths))


def try_cuts(bench: Workbench, offered: CutOptions) -> Iterator[Candidate]:
    """Yields each candidate once it is scored, so that the caller can put its time to another use."""
    for _ in range(_MOST_CANDIDATES):
        if not offered.aim.options:
            return
        candidate = _try(bench, offered, chosen := offered.aim.next())
        offered.aim.follow(chosen, bench.baseline, candidate.verdict)
        yield candidate


def try_milder_cut(bench: Workbench, offered: CutOptions, deadline: float) -> None:
    """A lone cut that passes is near the limit, so a user who wants a margin would have to give up all its gain."""
    passed = [x for x in offered.tried if x.passed]
    if not passed or sum(x.passed and bool(x.recipe.cuts) for x in bench.scored) > 1:
        return
    lone = passed[0]
    milder = [x for x in offered.allocations if is_deeper(lone.allocation, than=x)]
    if milder and deadline - time.monotonic() > _TIME_TO_SPARE * lone.seconds:
        _try(bench, offered, Aim(milder, _MILDER * lone.allocation.harm, _WIDEST_STEP).next())


def _try(bench: Workbench, offered: CutOptions, chosen: Allocation) -> Candidate:
    started = time.monotonic()
    candidate = bench.build(offered.recipe(chosen), f"cuts that save {chosen.saving:.0%}")
    bench.verify(candidate)
    candidate = bench.scored_as(candidate.recipe) or candidate  # as in a resumed run
    seconds = bench.remember("seconds", float, partial(float, time.monotonic() - started), candidate.recipe)
    offered.tried.append(Tried(chosen, candidate.passed, seconds))
    bench.discard_all_but()
    return candidate


def _harms(bench: Workbench, space: Space, recipe: Recipe) -> dict[str, dict[int, float]]:
    if not (worthwhile := _worth_measuring(bench, space, recipe)):
        return {}
    return measure_cut_harms(bench.planner.dials(recipe).model, worthwhile, bench.samples.cut_probe, bench.progress)


def _first_harm(bench: Workbench) -> float:
    if bench.baseline.metric == "sqnr":
        return 10 ** (-bench.baseline.limit / 10)
    # A model that bears much noise from int8 would not feel cuts that make far less.
    borne = bench.best.fidelity + _UNDER_INT8_DB if bench.best else math.inf
    return 10 ** (-min(_FIRST_DB, max(borne, 0)) / 10)


def _worth_measuring(bench: Workbench, space: Space, recipe: Recipe) -> list[Dial]:
    dials, for_speed = bench.planner.dials(recipe), bench.goal.kind == "speed"
    layers, written = dials.model.graph.layers, bench.planner.stage(recipe).model.graph.layers
    free = [x for x in dials.by_name.values() if not any(space.rule_for(layers[name]) for name in x.layers)]
    # A layer that is joined to others later has no mode of its own to hand to its factors.
    alone = [x.name for x in free if x.kind == "ranks" and x.layers[0] in written]
    promise = {name: dials.factorer.promise(name, for_speed) for name in alone}
    factored = sorted(filter(promise.__getitem__, alone), key=promise.__getitem__)[-_MOST_FACTORED:]
    return [x for x in free if {"ranks": x.name in factored, "tokens": for_speed}.get(x.kind, True)]
