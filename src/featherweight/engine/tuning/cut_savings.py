"""What each width of each bundle saves, as a share of the uncut candidate's time or size."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from featherweight.engine.core.graph import Bundle, Graph
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.methods.cut_order import widths
from featherweight.engine.tuning.layer_times import layer_times
from featherweight.engine.tuning.workbench import Workbench

Savings = dict[str, dict[int, float]]

_TIMED_SHARES = 0.5, 0.125
# A width never counts as saving less than this part of its share of the layers' time, whatever noise says.
_LEAST = 0.25


def size_savings(bench: Workbench, recipe: Recipe, names: Collection[str]) -> Savings:
    cutter = bench.planner.cutter(recipe)
    layers, savings = cutter.model.graph.layers, {}
    total = sum(layer.parameters for layer in layers.values())
    for name in names:
        bundle = cutter.bundles[name]
        share = sum(layers[layer].parameters for layer in bundle.layers) / total
        savings[name] = {count: share * (1 - count / bundle.units) for count in widths(bundle)}
    return savings


def time_savings(bench: Workbench, recipe: Recipe, names: Collection[str]) -> Savings:
    """From real files with every bundle cut alike, on the deployment's threads, batch and lengths.

    A race gives each file's time, and the runtime's profile shares it out. Other widths are interpolated.
    """
    cutter = bench.planner.cutter(recipe)
    bundles, graph = [cutter.bundles[name] for name in names], cutter.model.graph
    tables = [{x.name: _nearest_width(x, share) for x in bundles} for share in (1, *_TIMED_SHARES)]
    drafts = [bench.planner.draft(replace(recipe, cuts=cuts)) for cuts in tables]
    try:
        timings, times = bench.race(*(artifact for artifact, _ in drafts)), []
        for (artifact, drafted), timing in zip(drafts, timings, strict=True):
            kernels = bench.kernels(artifact)
            scale = 1 / timing.speedup / (sum(kernel.milliseconds for kernel in kernels) or 1)
            by_bundle = _by_bundle(bundles, graph, drafted, layer_times(drafted, kernels)) * scale
            times.append((by_bundle, 1 / timing.speedup - by_bundle.sum()))
    finally:
        for artifact, _ in drafts:
            artifact.delete()
    # What shrinks outside the layers, such as activations and attention itself, goes by the values that pass.
    values = np.array([x.units * x.width * graph.layers[x.name].positions for x in bundles], float)
    saved = np.array([times[0][0] - own + max(times[0][1] - rest, 0) * values / values.sum() for own, rest in times])
    savings = {}
    for index, bundle in enumerate(bundles):
        known = {cuts[bundle.name]: saved[row, index] for row, cuts in reversed(list(enumerate(tables)))}
        known[0] = saved[-1, index] + times[-1][0][index]
        counts = np.array(widths(bundle))
        found = np.interp(counts, *zip(*sorted(known.items()), strict=True))
        least = _LEAST * times[0][0][index] * (1 - counts / bundle.units)
        savings[bundle.name] = dict(
            zip(counts.tolist(), np.maximum.accumulate(found.clip(least)).tolist(), strict=True)
        )
    return savings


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
