"""How much each layer harms the model's outputs when it alone is quantized."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from featherweight.engine.core.graph import Mode
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.tuning.workbench import Workbench

Harms = dict[str, dict[Mode, float]]
Group = tuple[str, ...]
_RUINED = 1e6
# Each run costs as much as the model is large, so a run for every layer would take the square of that.
_MOST_RUNS = 100


def measure_harms(bench: Workbench, recipe: Recipe, batches: int | None = None) -> Harms:
    """Output noise power over signal power, by layer, for its mode in the recipe and each gentler one.

    One run per layer, or per group of them, measures its present mode. The others follow from the noise that each puts
    on the layer's own output, since the rest of the model passes any small noise on alike.
    """
    return bench.remember("harms", Harms, lambda: _measured_harms(bench, recipe, batches), recipe, batches)


def _measured_harms(bench: Workbench, recipe: Recipe, batches: int | None) -> Harms:
    stage = bench.planner.stage(recipe)
    layers = {name: layer for name, layer in stage.model.graph.layers.items() if recipe.mode(name) != "float"}
    batches = batches or int(np.clip(len(bench.samples.probe) // 6, 4, 32))
    harms: Harms = {}
    with bench.progress.task("Measuring each layer's harm", min(len(layers), _MOST_RUNS)) as advance:

        def measure(groups: Sequence[Group]) -> list[float]:
            alone, found = [replace(recipe, layers={x: recipe.layers[x] for x in names}) for names in groups], []
            with closing(bench.probe_each(alone, batches)) as probes:
                for decibels in probes:
                    found.append(min(10 ** (-max(decibels, -100) / 10), _RUINED))
                    advance(1)
            return found

        groups = measure_in_groups(list(layers), measure, _MOST_RUNS)
    for names, harm in groups.items():
        local = {x: {m: stage.noise(layers[x], recipe, m) for m in layers[x].modes_from(recipe.mode(x))} for x in names}
        present = {name: max(local[name][recipe.mode(name)], 1e-30) for name in names}
        for name in names:
            own = harm * present[name] / sum(present.values())
            # Without a view of its input, assume that the input is as noisy as the weights.
            most = {mode: 0.5 if mode == "weight_only" and not layers[name].observable else 1.0 for mode in local[name]}
            harms[name] = {mode: own * min(noise / present[name], most[mode]) for mode, noise in local[name].items()}
            harms[name][recipe.mode(name)] = own
    return harms


def measure_in_groups(
    names: Sequence[str], measure: Callable[[Sequence[Group]], Sequence[float]], runs: int
) -> dict[Group, float]:
    """Each alone if the runs allow. Otherwise in groups of neighbours, of which the worst is halved again and again."""
    count = len(names) if len(names) <= runs else runs // 2
    groups = [tuple(names[len(names) * i // count : len(names) * (i + 1) // count]) for i in range(count)]
    harms = dict(zip(groups, measure(groups), strict=True))
    for _ in range((runs - count) // 2):
        if (worst := max((x for x in harms if len(x) > 1), key=harms.__getitem__, default=None)) is None:
            break
        del harms[worst]
        halves = worst[: len(worst) // 2], worst[len(worst) // 2 :]
        harms |= zip(halves, measure(halves), strict=True)
    return harms
