"""Turns recipes into plans, doing each piece of work once."""

from __future__ import annotations

from dataclasses import replace

from featherweight.engine.core.plan import Plan
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Recipe, Rewrite
from featherweight.engine.core.roles import Format
from featherweight.engine.core.store import TensorStore
from featherweight.engine.core.target import Target
from featherweight.engine.methods.calibration import Batches
from featherweight.engine.methods.equalize import equalizing_scales
from featherweight.engine.methods.smooth import smoothing_scales
from featherweight.engine.methods.stage import Stage


class Planner:
    def __init__(
        self, model: Format, source: str, batches: Batches, target: Target, store: TensorStore, progress: Progress
    ) -> None:
        self.store = store
        self._source, self._batches, self._target, self._progress = source, batches, target, progress
        self._stages: dict[tuple[Rewrite, ...], Stage] = {(): Stage(model, (), batches, target, store, progress)}
        self._rescalings: dict[tuple[object, ...], tuple[Rewrite, ...]] = {}

    def plan(self, recipe: Recipe) -> Plan:
        stage = self.stage(recipe)
        weights, activations = stage.weights(recipe), stage.activations(recipe)
        return Plan(self._source, self._target.name, recipe, stage.rewrites, weights, activations)

    def stage(self, recipe: Recipe) -> Stage:
        """The float model that the recipe quantizes. Recipes whose rewrites come to the same thing share one."""
        if recipe.rescaling == "none":
            return self._after(recipe.rewrites)
        key = recipe.rewrites, recipe.rescaling, recipe.alphas
        if key not in self._rescalings:
            self._rescalings[key] = self._rescaling(recipe)
        return self._after(recipe.rewrites + self._rescalings[key])

    def _after(self, rewrites: tuple[Rewrite, ...]) -> Stage:
        if rewrites not in self._stages:
            earlier = self._after(rewrites[:-1])
            model = earlier.model.rewritten(rewrites[-1:], self.store)
            made = (*earlier.rewrites, rewrites[-1])
            stage = Stage(model, made, self._batches, self._target, self.store, self._progress)
            self._stages[rewrites] = earlier if model is earlier.model else stage
        return self._stages[rewrites]

    def _rescaling(self, recipe: Recipe) -> tuple[Rewrite, ...]:
        stage = self.stage(replace(recipe, rescaling="none"))
        layers = list(stage.model.graph.layers.values())
        with self._progress.task("Balancing channels"):
            if recipe.rescaling == "equalize":
                scales = equalizing_scales(layers)
            else:
                only_folded = recipe.rescaling == "smooth_folded"
                scales = smoothing_scales(layers, stage.calibration, recipe.alphas, only_folded=only_folded)
        return (Rewrite("rescale_channels", tensors=self.store.put(scales)),) if scales else ()
