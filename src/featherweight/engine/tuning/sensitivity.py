"""How much each layer harms the model's outputs when it alone is quantized."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from featherweight.engine.core.graph import Mode
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.tuning.workbench import Workbench

Harms = dict[str, dict[Mode, float]]
_RUINED = 1e6


def measure_harms(bench: Workbench, recipe: Recipe, batches: int | None = None) -> Harms:
    """Output noise power over signal power, by layer, for its mode in the recipe and each gentler one.

    One run per layer measures its present mode. The others follow from the noise that each puts on the layer's own
    output, since the rest of the model passes any small noise on alike.
    """
    return bench.remember("harms", Harms, lambda: _measured_harms(bench, recipe, batches), recipe, batches)


def _measured_harms(bench: Workbench, recipe: Recipe, batches: int | None) -> Harms:
    stage = bench.planner.stage(recipe)
    layers = [layer for layer in stage.model.graph.layers.values() if recipe.mode(layer.name) != "float"]
    batches = batches or int(np.clip(len(bench.samples.probe) // 6, 4, 32))
    harms: Harms = {}
    for layer in bench.progress.track(layers, "Measuring each layer's harm", len(layers)):
        choice = recipe.layers[layer.name]
        alone = bench.build(replace(recipe, layers={layer.name: choice}), layer.name, standalone=False)
        harm = min(10 ** (-max(bench.probe(alone, batches), -100) / 10), _RUINED)
        alone.discard()
        local = {mode: stage.noise(layer, recipe, mode) for mode in layer.modes_from(choice.mode)}
        # Without a view of its input, assume that the input is as noisy as the weights.
        shares = {mode: 0.5 if mode == "weight_only" and not layer.observable else 1.0 for mode in local}
        present = max(local[choice.mode], 1e-30)
        harms[layer.name] = {mode: harm * min(noise / present, shares[mode]) for mode, noise in local.items()}
        harms[layer.name][choice.mode] = harm
    return harms
