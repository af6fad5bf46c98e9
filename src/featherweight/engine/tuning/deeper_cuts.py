"""Spends the time that is left on cuts that are too deep without distillation."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from statistics import median

from featherweight.engine.methods.tutor import Tutor
from featherweight.engine.tuning.aiming import harm_of, is_deeper, nearest, room, still_open
from featherweight.engine.tuning.choose_cuts import CutOptions
from featherweight.engine.tuning.workbench import Workbench

DEFAULT_SECONDS = 300
_MOST_ROUNDS, _MOST_PASSES = 3, 12
# In units of the time that a cut took to repair, quantize and score: what a round sets aside for the last two and
# for its exam, the least that is worth a round, and what each must get for there to be several.
_RESERVED, _SHORTEST, _SHARED = 1.3, 3, 6
# Distillation is first trusted to make up for this many times the harm that passes without it.
_RECOVERY = 2.0
_WIDEST_STEP = 4.0


def distil_deeper_cuts(bench: Workbench, tutor: Tutor, offered: CutOptions, deadline: float) -> str | None:
    """`deadline` is on the clock of `time.monotonic`. Returns a warning, if there is cause for one."""
    recipes = zip(offered.allocations, map(offered.recipe, offered.allocations), strict=True)
    tried = [(allocation, x) for allocation, recipe in recipes for x in bench.scored if x.recipe == recipe]
    passed = [allocation for allocation, candidate in tried if candidate.passed]
    options = [x for x in offered.allocations if all(is_deeper(x, than=other) for other in passed)]
    if not tried or not options:
        return None
    overhead = median(bench.history.trials[(candidate.trial or 0) - 1].seconds for _, candidate in tried)
    if deadline == math.inf:
        deadline = time.monotonic() + max(DEFAULT_SECONDS, _SHARED * overhead)
    if (left := deadline - time.monotonic()) < _SHORTEST * overhead:
        return "There was no time left for distillation. A longer --time-limit may allow deeper cuts."
    mildest, failure = tried[0]
    bearable = harm_of(passed[-1]) if passed else harm_of(mildest) * room(bench.baseline, failure.verdict, _WIDEST_STEP)
    aim = _RECOVERY * bearable
    lessons = bench.samples.lessons()
    most = math.ceil(_MOST_PASSES * lessons.count / lessons.per_step)
    for rounds in range(min(max(int(left / (_SHARED * overhead)), 1), _MOST_ROUNDS), 0, -1):
        if not options or (left := deadline - time.monotonic()) < 2 * _RESERVED * overhead:
            break
        chosen = nearest(options, aim)
        until, recipe = time.monotonic() + left / rounds - _RESERVED * overhead, offered.recipe(chosen)
        started = time.monotonic()
        recipe = tutor.hurried(replace(recipe, distilled=most), until, bench.planner.stage)
        if not recipe.distilled:
            return "Distillation did not bring a cut model closer to the original. More rows or more time may help."
        candidate = bench.build(recipe, f"cuts that save {chosen.saving:.0%}, distilled for {recipe.distilled:,} steps")
        candidate.started = started
        options = still_open(options, chosen, bench.verify(candidate))
        aim = harm_of(chosen) * room(bench.baseline, candidate.verdict, _WIDEST_STEP)
        bench.discard_all_but()
    return None
