"""Spends the time that is left on cuts that are too deep without distillation."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from statistics import median

from featherweight.engine.methods.tutor import Tutor
from featherweight.engine.tuning.allocation import Allocation
from featherweight.engine.tuning.choose_cuts import CutOptions
from featherweight.engine.tuning.workbench import TIMING_NOISE, Candidate, Workbench

DEFAULT_SECONDS = 300
_MOST_ROUNDS, _MOST_PASSES = 3, 12
# In units of the time that a cut took to repair, quantize and score: what a round sets aside for the last two and
# for its exam, the least that is worth a round, and what each must get for there to be several.
_RESERVED, _SHORTEST, _SHARED = 1.3, 3, 6
# Distillation is first trusted to make up for this many times the harm that passes without it.
_RECOVERY = 2.0
_WIDEST_STEP, _AIM = 4.0, 0.9


def distil_deeper_cuts(bench: Workbench, tutor: Tutor, offered: CutOptions, deadline: float) -> str | None:
    """`deadline` is on the clock of `time.monotonic`. Returns a warning, if there is cause for one."""
    recipes = zip(offered.allocations, map(offered.recipe, offered.allocations), strict=True)
    tried = [(allocation, x) for allocation, recipe in recipes for x in bench.scored if x.recipe == recipe]
    passed = [allocation for allocation, candidate in tried if candidate.passed]
    options = [x for x in offered.allocations if all(_is_deeper(x, than=other) for other in passed)]
    if not tried or not options:
        return None
    overhead = median(bench.history.trials[(candidate.trial or 0) - 1].seconds for _, candidate in tried)
    if deadline == math.inf:
        deadline = time.monotonic() + max(DEFAULT_SECONDS, _SHARED * overhead)
    if (left := deadline - time.monotonic()) < _SHORTEST * overhead:
        return "There was no time left for distillation. A longer --time-limit may allow deeper cuts."
    aim = _RECOVERY * (_harm(passed[-1]) if passed else _harm(tried[0][0]) * _room(bench, tried[0][1]))
    lessons = bench.samples.lessons()
    most = math.ceil(_MOST_PASSES * lessons.count / lessons.per_step)
    for rounds in range(min(max(int(left / (_SHARED * overhead)), 1), _MOST_ROUNDS), 0, -1):
        if not options or (left := deadline - time.monotonic()) < 2 * _RESERVED * overhead:
            break
        chosen = min(options, key=lambda option: abs(math.log(_harm(option) / aim)))
        until, recipe = time.monotonic() + left / rounds - _RESERVED * overhead, offered.recipe(chosen)
        started = time.monotonic()
        recipe = tutor.hurried(replace(recipe, distilled=most), until, bench.planner.stage)
        if not recipe.distilled:
            return "Distillation did not bring a cut model closer to the original. More rows or more time may help."
        candidate = bench.build(recipe, f"cuts that save {chosen.saving:.0%}, distilled for {recipe.distilled:,} steps")
        candidate.started = started
        if bench.verify(candidate):
            options = [option for option in options if _is_deeper(option, than=chosen)]
        else:
            options = [option for option in options if _is_deeper(chosen, than=option)]
        aim = _harm(chosen) * _room(bench, candidate)
        bench.discard_all_but()
    return None


def _harm(allocation: Allocation) -> float:
    return max(allocation.harm, 1e-30)


def _is_deeper(allocation: Allocation, than: Allocation) -> bool:
    """By more than a timing could miss."""
    return allocation.saving > than.saving and TIMING_NOISE * (1 - allocation.saving) < 1 - than.saving


def _room(bench: Workbench, candidate: Candidate) -> float:
    spent = bench.baseline.share_spent(candidate.verdict.cautious_score) if candidate.verdict else math.inf
    return min(max(_AIM / max(spent, 1e-9), 1 / _WIDEST_STEP), _WIDEST_STEP)
