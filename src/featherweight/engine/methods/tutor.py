"""Repairs a cut model by distillation from the original."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.graph import INTEGER_MODES, Graph
from featherweight.engine.core.progress import Advance, Progress
from featherweight.engine.core.recipe import Recipe, Rewrite
from featherweight.engine.core.roles import Format
from featherweight.engine.core.store import TensorStore
from featherweight.engine.core.target import Target
from featherweight.engine.core.tuition import NotTrainable, Roundings, School


class Tutor:
    def __init__(
        self,
        open_school: Callable[[Format], School],
        target: Target,
        store: TensorStore,
        progress: Progress,
        other_way: str | None = None,
    ) -> None:
        """`other_way` is given if the user asked for distillation, and says how to do without."""
        self._other_way = other_way
        self._open_school, self._target, self._store, self._progress = open_school, target, store, progress
        self._schools: dict[Format, School] = {}
        self._taught: dict[tuple[Format, int], tuple[Rewrite, ...]] = {}
        self._deadline, self._steps = math.inf, 0

    def check(self, model: Format) -> None:
        """Refuses a model that must be trained and cannot be. One with nothing to cut never is."""
        if self._other_way and model.graph.bundles():
            try:
                with self._progress.task("Checking that the model can be trained"):
                    self._open_school(model)
            except NotTrainable as reason:
                raise InputError(f"Cannot distil, since {reason}. To cut without it, {self._other_way}.") from reason

    def taught(self, teacher: Format, student: Format, recipe: Recipe) -> tuple[Rewrite, ...]:
        """Recipes that differ only in their quantization share one training, which simulates the first of them."""
        if (student, recipe.distilled) in self._taught:
            return self._taught[student, recipe.distilled]
        if teacher not in self._schools:
            self._schools[teacher] = self._open_school(teacher)
        self._steps = 0
        with self._progress.task("Distilling", 100) as advance:
            shares = self._shares(recipe.distilled, advance)
            arrays = self._schools[teacher].teach(student, self._roundings(student.graph, recipe), shares)
        self._steps *= bool(arrays)
        rewrites = (Rewrite("refit", tensors=self._store.put(arrays)),) if arrays else ()
        # Under the steps asked for too, which a deadline may have cut short: one stage asks more than once.
        self._taught[student, self._steps] = self._taught[student, recipe.distilled] = rewrites
        return rewrites

    def hurried(self, recipe: Recipe, deadline: float, build: Callable[[Recipe], object]) -> Recipe:
        """Has `build` ask for the recipe's training, and ends that by the deadline, on the clock of `time.monotonic`.

        Returns the recipe with the steps that were taken, or with none if they did harm.
        """
        self._deadline, self._steps = deadline, 0
        try:
            build(recipe)
        finally:
            self._deadline = math.inf
        return replace(recipe, distilled=self._steps)

    def _shares(self, steps: int, advance: Advance) -> Iterator[float]:
        """By steps or by time, whichever is further on, so that a slow machine still sees the whole schedule."""
        started, shown = time.monotonic(), 0
        while self._steps < steps and (now := time.monotonic()) < self._deadline:
            share = max((self._steps + 0.5) / steps, (now - started) / (self._deadline - started))
            yield share
            self._steps += 1
            advance(round(100 * share) - shown)
            shown = round(100 * share)

    def _roundings(self, graph: Graph, recipe: Recipe) -> Roundings:
        """A layer that the recipe does not list is one of several that are merged later, and goes by its kind."""
        listed = {name: recipe.layers[name] for name in graph.layers if name in recipe.layers}
        merged = next((x for name, x in recipe.layers.items() if name not in listed and x.mode in INTEGER_MODES), None)
        choices, limited = {}, set()
        for name, layer in graph.layers.items():
            choice = listed.get(name, merged if layer.kind == "linear" else None)
            if choice and choice.mode in (*INTEGER_MODES, "weight_only"):
                # Rescaling takes the outliers out of the inputs, which would here be rounded with them in.
                choices[name] = choice if recipe.rescaling == "none" else replace(choice, mode="weight_only")
                if self._target.limits_pairs(choice.weights, layer.restriction is None and not layer.is_depthwise):
                    limited.add(name)
        return Roundings(choices, frozenset(limited))
