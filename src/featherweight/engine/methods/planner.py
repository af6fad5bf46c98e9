"""Turns recipes into plans, doing each piece of work once."""

from __future__ import annotations

from dataclasses import replace
from itertools import islice, takewhile

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.executor import IN_PROCESS, Batches, Executor
from featherweight.engine.core.graph import Graph
from featherweight.engine.core.plan import Plan
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Recipe, Rewrite
from featherweight.engine.core.roles import Artifact, Branching, Format
from featherweight.engine.core.store import TensorStore
from featherweight.engine.core.target import Target
from featherweight.engine.methods.dials import Dials
from featherweight.engine.methods.equalize import equalizing_scales
from featherweight.engine.methods.smooth import smoothing_scales
from featherweight.engine.methods.stage import Stage
from featherweight.engine.methods.tutor import Tutor


class Planner:
    def __init__(
        self,
        model: Format,
        source: str,
        batches: Batches,
        target: Target,
        store: TensorStore,
        progress: Progress,
        fitting: Batches | None = None,
        tutor: Tutor | None = None,
        executor: Executor = IN_PROCESS,
    ) -> None:
        """`fitting` is what cuts are chosen and repaired on, if not on `batches`."""
        self.store, self._fitting, self.tutor = store, fitting or batches, tutor
        self._dials: dict[tuple[Rewrite, ...], Dials] = {}
        self._cuts: dict[tuple[object, ...], tuple[Rewrite, ...]] = {}
        self._source, self._batches, self._target, self._progress = source, batches, target, progress
        model = model.reached_by(batches.read) if isinstance(model, Branching) else model
        self._executor, first = executor, Stage(model, (), batches, target, store, progress, executor)
        self._stages: dict[tuple[Rewrite, ...], Stage] = {(): first}
        self._rescalings: dict[tuple[object, ...], tuple[Rewrite, ...]] = {}
        self._adopted: dict[tuple[object, ...], tuple[Rewrite, ...]] = {}

    def adopt(self, plan: Plan) -> None:
        """Takes over an earlier run's cuts, training and rounding. The plan's arrays must be in the store."""
        self._adopted[_float_choices(plan.recipe)] = plan.rewrites
        self.stage(plan.recipe).adopt(plan)

    def plan(self, recipe: Recipe) -> Plan:
        stage = self.stage(recipe)
        weights, activations = stage.weights(recipe), stage.activations(recipe)
        return Plan(self._source, self._target.name, recipe, stage.rewrites, weights, activations)

    def stage(self, recipe: Recipe) -> Stage:
        """The float model that the recipe quantizes. Recipes whose rewrites come to the same thing share one."""
        if (adopted := self._adopted.get(_float_choices(recipe))) is not None:
            return self._after(adopted)
        rewrites = self._with_cuts(recipe)
        if recipe.rescaling == "none":
            return self._after(rewrites)
        key = rewrites, recipe.rescaling, recipe.alphas
        if key not in self._rescalings:
            self._rescalings[key] = self._rescaling(recipe)
        return self._after(rewrites + self._rescalings[key])

    def dials(self, recipe: Recipe) -> Dials:
        early = self._split(recipe)[0]
        if early not in self._dials:
            self._dials[early] = Dials(self._after(early).model, self._fitting, self.store, self._progress)
        return self._dials[early]

    def check(self, recipe: Recipe) -> None:
        """Refuses a recipe that was made for another model, or badly edited."""
        advice = "leave --plan out to search afresh."
        modes = {name: x.modes for name, x in self._after(recipe.rewrites).model.graph.layers.items()}
        if recipe.cuts:
            if problem := self.dials(recipe).problem_with(recipe.cuts):
                raise InputError(f"The plan {problem}. Edit it, or {advice}")
            modes |= {first: modes.get(name, ()) for name, first in self.dials(recipe).factors(recipe.cuts).items()}
        for name, choice in recipe.layers.items():
            if choice.mode not in modes.get(name, ()):
                raise InputError(
                    f"The plan has a {choice.mode} layer {name}, and this model has none. "
                    f"A plan fits only models exported like its own; {advice}"
                )

    def draft(self, recipe: Recipe) -> tuple[Artifact, Graph]:
        """A file that is as fast as the recipe's, made in a moment and with no care for its results."""
        dials = self.dials(recipe)
        model = dials.model.rewritten([*dials.rewrites(recipe.cuts, repair=False), *self._split(recipe)[1]], self.store)
        batches = Batches(1, lambda: islice(self._batches.read(), 1))
        stage = Stage(model, (), batches, self._target, self.store, self._progress)
        recipe = Recipe(layers=recipe.layers)
        plan = Plan(self._source, self._target.name, recipe, (), stage.weights(recipe), stage.activations(recipe))
        return model.write(plan, self.store, standalone=False), model.graph

    def _split(self, recipe: Recipe) -> tuple[tuple[Rewrite, ...], tuple[Rewrite, ...]]:
        """Cuts come after the rewrites that remove work, and before those that join layers and hide them."""
        early = {option.name for option in self._stages[()].model.optional_rewrites() if option.removes_work}
        first = tuple(takewhile(lambda rewrite: rewrite.name in early, recipe.rewrites))
        return first, recipe.rewrites[len(first) :]

    def _with_cuts(self, recipe: Recipe) -> tuple[Rewrite, ...]:
        if not recipe.cuts:
            return recipe.rewrites
        early, late = self._split(recipe)
        if (key := (early, *recipe.cuts.items())) not in self._cuts:
            self._cuts[key] = self.dials(recipe).rewrites(recipe.cuts)
        cut = early + self._cuts[key]
        if recipe.distilled and self.tutor:
            cut += self.tutor.taught(self._after(early).model, self._after(cut).model, recipe)
        return cut + late

    def _after(self, rewrites: tuple[Rewrite, ...]) -> Stage:
        if rewrites not in self._stages:
            earlier = self._after(rewrites[:-1])
            model = earlier.model.rewritten(rewrites[-1:], self.store)
            made = (*earlier.rewrites, rewrites[-1])
            stage = Stage(model, made, self._batches, self._target, self.store, self._progress, self._executor)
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


def _float_choices(recipe: Recipe) -> tuple[object, ...]:
    return recipe.rewrites, frozenset(recipe.cuts.items()), recipe.distilled, recipe.rescaling, recipe.alphas
