"""What each width of each dial saves, as a share of the uncut candidate's time or size."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from featherweight.engine.core.graph import Bundle, Graph, first_factor
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.methods.cut_order import widths
from featherweight.engine.methods.dial import Dial
from featherweight.engine.methods.factorer import work_left
from featherweight.engine.tuning.allocation import Merging
from featherweight.engine.tuning.layer_times import layer_times
from featherweight.engine.tuning.token_savings import token_savings, token_trials
from featherweight.engine.tuning.workbench import Workbench

Savings = dict[str, dict[int, float]]

_TIMED_SHARES = 0.5, 0.125
# A width never counts as saving less than this part of its share of the layers' time, whatever noise says.
_LEAST = 0.25


@dataclass(frozen=True)
class _Timed:
    """A real file. Its times are shares of the uncut file's."""

    cuts: Mapping[str, int]
    graph: Graph
    total: float
    layers: dict[str, float]


def size_savings(bench: Workbench, recipe: Recipe, dials: Sequence[Dial]) -> tuple[Savings, Merging]:
    layers, savings = bench.planner.dials(recipe).model.graph.layers, {}
    total = sum(layer.parameters for layer in layers.values())
    for dial in dials:
        share, layer = sum(layers[name].parameters for name in dial.layers) / total, layers[dial.layers[0]]
        left = {x: work_left(layer, x) if dial.kind == "ranks" else x / dial.widths[0] for x in dial.widths}
        savings[dial.name] = {width: share * (1 - part) for width, part in left.items()}
    return savings, Merging()


def time_savings(bench: Workbench, recipe: Recipe, dials: Sequence[Dial]) -> tuple[Savings, Merging]:
    """From real files with all dials of a kind turned alike, on the deployment's threads, batch and lengths.

    A race gives each file's time, and the runtime's profile shares it out. Other widths are interpolated.
    """
    every = bench.planner.dials(recipe)
    bundles = [every.cutter.bundles[x.name] for x in dials if x.name in every.cutter.bundles]
    merges = [every.merges[x.name] for x in dials if x.kind == "tokens"]
    factored, graph = [x for x in dials if x.kind == "ranks"], every.model.graph
    narrowed = [{x.name: _nearest_width(x, share) for x in bundles} for share in _TIMED_SHARES if bundles]
    ranked = [{x.name: x.widths[(len(x.widths) + 1) // 2] for x in factored}] * bool(factored)
    whole, *timed = _time(bench, recipe, [{}, *narrowed, *ranked], token_trials(merges))
    savings, merging = token_savings(merges, graph, [x.total for x in timed[len(narrowed) + len(ranked) :]])
    savings |= _bundle_savings(bundles, graph, [whole, *timed[: len(narrowed)]]) if bundles else {}
    savings |= {dial.name: _rank_savings(dial, whole, timed[len(narrowed)]) for dial in factored}
    return {dial.name: savings[dial.name] for dial in dials}, merging


def _time(
    bench: Workbench, recipe: Recipe, profiled: list[dict[str, int]], others: list[dict[str, int]]
) -> list[_Timed]:
    tables, dials, timed = profiled + others, bench.planner.dials(recipe), []
    drafts = [bench.planner.draft(dials.turned(recipe, cuts)) for cuts in tables]
    try:
        timings = bench.race(*(artifact for artifact, _ in drafts))
        for cuts, (artifact, graph), timing in zip(tables, drafts, timings, strict=True):
            kernels = bench.kernels(artifact) if cuts in profiled else []
            scale = 1 / timing.speedup / (sum(kernel.milliseconds for kernel in kernels) or 1)
            layers = {name: scale * time for name, time in layer_times(graph, kernels).items()}
            timed.append(_Timed(cuts, graph, 1 / timing.speedup, layers))
    finally:
        for artifact, _ in drafts:
            artifact.delete()
    return timed


def _bundle_savings(bundles: list[Bundle], graph: Graph, timed: list[_Timed]) -> Savings:
    own = np.array([_by_bundle(bundles, graph, x.graph, x.layers) for x in timed])
    rest = np.array([x.total for x in timed]) - own.sum(1)
    # What shrinks outside the layers, such as activations and attention itself, goes by the values that pass.
    values = np.array([x.units * x.width * graph.layers[x.name].positions for x in bundles], float)
    saved, savings = own[0] - own + np.outer((rest[0] - rest).clip(0), values / values.sum()), {}
    for index, bundle in enumerate(bundles):
        known = {
            x.cuts.get(bundle.name, bundle.units): saved[row, index] for row, x in reversed(list(enumerate(timed)))
        }
        known[0] = saved[-1, index] + own[-1, index]
        counts = np.array(widths(bundle))
        found = np.interp(counts, *zip(*sorted(known.items()), strict=True))
        least = _LEAST * own[0, index] * (1 - counts / bundle.units)
        savings[bundle.name] = dict(
            zip(counts.tolist(), np.maximum.accumulate(found.clip(least)).tolist(), strict=True)
        )
    return savings


def _rank_savings(dial: Dial, whole: _Timed, factored: _Timed) -> dict[int, float]:
    """Time goes with the work, and the second kernel has a cost of its own."""
    layer = whole.graph.layers[name := dial.layers[0]]
    before, after = whole.layers[name], factored.layers[name] + factored.layers[first_factor(name)]
    extra = max(after - before * work_left(layer, factored.cuts[dial.name]), 0)
    return {rank: max(before * (1 - work_left(layer, rank)) - extra, 0) for rank in dial.widths}


def _nearest_width(bundle: Bundle, share: float) -> int:
    return min(filter(None, widths(bundle)), key=lambda count: abs(count - share * bundle.units))


def _by_bundle(bundles: list[Bundle], uncut: Graph, drafted: Graph, times: dict[str, float]) -> np.ndarray:
    """A layer of two bundles counts half for each. One that was merged with others is known by what it reads."""
    owned = []
    for bundle in bundles:
        inputs = {uncut.layers[name].input for name in bundle.makers if name not in drafted.layers}
        merged = [x.name for x in drafted.layers.values() if x.name not in uncut.layers and x.input in inputs]
        owned.append([*merged, *(name for name in bundle.layers if name in drafted.layers)])
    owners = Counter(name for names in owned for name in names)
    return np.array([sum(times[name] / owners[name] for name in names) for names in owned])
