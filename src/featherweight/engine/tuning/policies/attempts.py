"""What a policy works with: the most aggressive recipe, and a way to score gentler ones."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from featherweight.engine.core.graph import Layer, Mode
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.tuning.space import Space
from featherweight.engine.tuning.workbench import Candidate, Workbench

_MOST_REPEATS = 30


class Attempts:
    def __init__(self, bench: Workbench, space: Space, start: Recipe) -> None:
        self.bench, self.space, self.start = bench, space, start
        self.stage = bench.planner.stage(start)
        layers = self.stage.model.graph.layers
        self.layers: dict[str, Layer] = {name: x for name, x in layers.items() if start.mode(name) != "float"}
        """Those that `start` quantizes, in execution order."""
        self._asked: set[frozenset[tuple[str, Mode]]] = set()
        self._repeats = 0

    @property
    def done(self) -> bool:
        return self.bench.goal.first_pass and self.bench.best is not None

    @property
    def settled(self) -> bool:
        """Whether the policy has long asked only for what it asked for before."""
        return self._repeats >= _MOST_REPEATS

    def modes(self, name: str) -> tuple[Mode, ...]:
        """The layer's mode in `start`, then the gentler ones."""
        return self.layers[name].modes_from(self.start.mode(name))

    def step_back(self, modes: Mapping[str, Mode], *, is_variant: bool = False) -> Candidate | None:
        """None if that leaves nothing quantized, which is no result."""
        modes = {name: mode for name, mode in modes.items() if mode != self.start.mode(name)}
        self._repeats = self._repeats + 1 if frozenset(modes.items()) in self._asked else 0
        self._asked.add(frozenset(modes.items()))
        if all(modes.get(name) == "float" for name in self.layers):
            return None
        return self.score(self.start.with_modes(modes), describe_steps(modes), is_variant=is_variant)

    def score(self, recipe: Recipe, description: str, *, is_variant: bool = False) -> Candidate:
        """A recipe that was scored before is not scored again."""
        if (candidate := self.bench.scored_as(recipe)) is None:
            candidate = self.bench.build(recipe, description)
            candidate.is_variant = is_variant
            self.bench.verify(candidate)
            self.bench.discard_all_but()
        return candidate

    def margin(self, candidate: Candidate | None) -> float:
        """How far its score is on the good side of the limit."""
        if candidate is None or candidate.verdict is None:
            return -math.inf
        return self.bench.baseline.gain(candidate.verdict.score, over=self.bench.baseline.limit)

    def fall_back_in_turn(self, order: Iterable[str], kept: Mapping[str, Mode] | None = None) -> None:
        """Moves one more layer to float in each trial, until one passes."""
        modes = dict(kept or {})
        for name in order:
            modes[name] = "float"
            if (candidate := self.step_back(modes)) and candidate.passed:
                return


def describe_steps(modes: Mapping[str, Mode]) -> str:
    if not modes:
        return "every layer quantized"
    counts = Counter(modes.values())
    return "layers stepped back: " + ", ".join(f"{n} to {mode.replace('_', '-')}" for mode, n in counts.items())
