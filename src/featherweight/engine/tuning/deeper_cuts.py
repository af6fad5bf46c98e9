"""Spends the time that is left on cuts that are too deep without distillation."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from functools import partial
from statistics import median

from featherweight.engine.core.recipe import Recipe
from featherweight.engine.methods.tutor import Tutor
from featherweight.engine.tuning.aiming import Aim, is_deeper, share_spent
from featherweight.engine.tuning.choose_cuts import CutOptions
from featherweight.engine.tuning.workbench import Candidate, Workbench

DEFAULT_SECONDS = 300
_MOST_ROUNDS, _MOST_PASSES = 2, 12
# In units of the time that a cut took to repair, quantize and score: what a round sets aside for the last two and
# for its exam, the least that is worth a round, and what each must get for there to be several.
_RESERVED, _SHORTEST, _SHARED = 1.3, 3, 6
# Distillation is first trusted to make up for this many times the harm that passes without it.
_RECOVERY = 1.6
_WIDEST_STEP = 4.0
# Of the budget.
_NEAR = 0.5


def distil_deeper_cuts(bench: Workbench, tutor: Tutor, offered: CutOptions, deadline: float) -> str | None:
    """`deadline` is on the clock of `time.monotonic`. Returns a warning, if there is cause for one."""
    passed = [x.allocation for x in offered.tried if x.passed]
    options = [x for x in offered.allocations if all(is_deeper(x, than=other) for other in passed)]
    if not offered.tried or not options:
        return None
    overhead = _overhead(offered)
    if deadline == math.inf:
        deadline = time.monotonic() + max(DEFAULT_SECONDS, _SHARED * overhead)
    left = bench.remember("time to distil", float, lambda: deadline - time.monotonic(), bench.goal.seconds)
    if left < _SHORTEST * overhead:
        return "There was too little time left for distillation. A longer --time-limit may allow deeper cuts."
    aim = Aim(options, _RECOVERY * offered.aim.harm, _WIDEST_STEP)
    lessons = bench.samples.lessons()
    most = math.ceil(_MOST_PASSES * lessons.count / lessons.per_step)
    for rounds in range(min(max(int(left / (_SHARED * overhead)), 1), _MOST_ROUNDS), 0, -1):
        if not aim.options or (left := deadline - time.monotonic()) < 2 * _RESERVED * overhead:
            break
        chosen = aim.next()
        until, recipe = time.monotonic() + left / rounds - _RESERVED * overhead, offered.recipe(chosen)
        started = time.monotonic()
        distil = partial(tutor.hurried, replace(recipe, distilled=most), until, bench.planner.stage)
        recipe = bench.remember("distilled", Recipe, distil, recipe)
        if not recipe.distilled:
            return "A distillation was dropped, since it did not help the cut model. More rows or more time may help."
        candidate = bench.build(recipe, f"cuts that save {chosen.saving:.0%}, distilled for {recipe.distilled:,} steps")
        candidate.started = started
        bench.verify(candidate)
        aim.follow(chosen, bench.baseline, (bench.scored_as(recipe) or candidate).verdict)
        bench.discard_all_but()
    return None


def is_time_to_distil(bench: Workbench, offered: CutOptions, last: Candidate, deadline: float) -> bool:
    """Once a cut near the limit stands, a long distillation gains more than finding that limit exactly."""
    is_near = last.passed and share_spent(bench.baseline, last.verdict) > _NEAR
    has_time = math.inf > deadline - time.monotonic() > _SHARED * _overhead(offered)
    return bench.remember("distils next", bool, lambda: is_near and has_time, last.recipe)


def _overhead(offered: CutOptions) -> float:
    return median(x.seconds for x in offered.tried)
