"""Keeps the rewrites that prove exact on this model, and that remove work or measure faster."""

from __future__ import annotations

from dataclasses import replace

from featherweight.engine.core.errors import RuntimeFailure
from featherweight.engine.core.recipe import LayerChoice, Recipe, Rewrite
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.metrics import fidelity_db
from featherweight.engine.tuning.space import Space
from featherweight.engine.tuning.workbench import Candidate, Workbench

_EXACT_DB = 70
_WORTHWHILE_SPEEDUP = 1.005


def choose_rewrites(bench: Workbench, space: Space) -> Recipe:
    planner, recipe = bench.planner, Recipe()
    model = planner.stage(recipe).model
    spared = tuple(name for name, layer in model.graph.layers.items() if space.rule_for(layer))
    timed = bench.goal.kind != "integers"
    options = [option for option in model.optional_rewrites() if timed or option.removes_work]
    options = options if space.tries_rewrites else []
    expected: list[Arrays] = []
    current: Candidate | None = None
    for option in bench.progress.track(options, "Trying exact rewrites", len(options)):
        trial = replace(recipe, rewrites=(*recipe.rewrites, Rewrite(option.name, spared)))
        if planner.stage(trial) is planner.stage(recipe):
            continue
        expected = expected or bench.prober.outputs(bench.in_float(recipe).artifact, bench.samples.shapes)
        exact = bench.build(trial, option.description, standalone=False)
        if not _is_exact(bench, exact, expected):
            bench.record(exact, "dropped, since it changes the outputs")
            continue
        if option.removes_work:
            current = None
        else:
            current = current or bench.build(_quick(bench, space, recipe), "no rewrite")
            candidate = bench.build(_quick(bench, space, trial), option.description)
            speedup = bench.speedup(candidate, over=current)
            if 0 < speedup < _WORTHWHILE_SPEEDUP and _is_mostly_static(bench, space, recipe):
                speedup = _speedup_among_quantizers(bench, space, trial, over=recipe)
            kept = speedup >= _WORTHWHILE_SPEEDUP
            bench.record(candidate, f"{speedup:.3f}× the speed, {'kept' if kept else 'dropped'}")
            current = candidate if kept else current
            bench.discard_all_but(current)
            if not kept:
                continue
        recipe = trial
    return recipe


def _is_exact(bench: Workbench, candidate: Candidate, expected: list[Arrays]) -> bool:
    try:
        return fidelity_db(expected, bench.prober.outputs(candidate.artifact, bench.samples.shapes), {}) >= _EXACT_DB
    except RuntimeFailure as error:
        candidate.error = str(error)
        return False


def _is_mostly_static(bench: Workbench, space: Space, recipe: Recipe) -> bool:
    layers = bench.planner.stage(recipe).model.graph.layers.values()
    return 2 * sum(x.work for x in layers if space.choice(x).mode == "static") > sum(x.work for x in layers)


def _speedup_among_quantizers(bench: Workbench, space: Space, recipe: Recipe, over: Recipe) -> float:
    """A runtime may fuse a pattern by itself in float, and no longer see it once quantizers stand around it."""
    before, after = (space.first_recipe(bench.planner.stage(x).model.graph, x) for x in (over, recipe))
    slower = bench.build(before, "no rewrite")
    return bench.speedup(bench.build(after, "rewritten"), over=slower)


def _quick(bench: Workbench, space: Space, recipe: Recipe) -> Recipe:
    """About as fast as the result will be in the parts that rewrites touch, and needs no calibration."""
    choices = {
        name: LayerChoice("dynamic" if "dynamic" in layer.modes else "weight_only")
        for name, layer in bench.planner.stage(recipe).model.graph.layers.items()
        if ("dynamic" in layer.modes or layer.kind == "linear") and space.choice(layer).mode != "float"
    }
    return replace(recipe, layers=choices)
