"""Which of two measured candidates serves the goal better."""

from __future__ import annotations

import math
from dataclasses import dataclass

from featherweight.engine.core.graph import Mode
from featherweight.engine.tuning.candidate import Candidate
from featherweight.engine.tuning.space import Goal, Objective
from featherweight.engine.tuning.timing import TIMING_NOISE
from featherweight.engine.tuning.verdict import Baseline


@dataclass(frozen=True)
class Ranking:
    goal: Goal
    baseline: Baseline
    original_bytes: int

    def improves(self, candidate: Candidate, best: Candidate | None) -> bool:
        """Whether it would be the result in the place of `best`, or of the original."""
        return candidate.passed and self._gains(candidate) and (best is None or self._beats(candidate, best))

    def frontier(self, scored: list[Candidate]) -> list[Candidate]:
        """The candidates scored on every row that no other beats in both score and goal, from the least gain up."""
        whole = [x for x in scored if x.verdict and not x.verdict.stopped_early]
        kept, highest = [], -math.inf
        for candidate in sorted(whole, key=self._merit, reverse=True):
            assert candidate.verdict
            if (gain := self.baseline.gain(candidate.verdict.cautious_score, over=0)) > highest:
                kept.append(candidate)
                highest = gain
        return kept[::-1]

    def _merit(self, candidate: Candidate) -> float:
        assert candidate.timing
        return candidate.timing.speedup if self.goal.kind == "speed" else self.original_bytes / candidate.bytes

    def _gains(self, candidate: Candidate) -> bool:
        if self.goal.kind == "integers" or not self.goal.must_gain:
            return candidate.recipe.changes_layers
        needed_for_size = self.original_bytes > max(self.goal.max_bytes or math.inf, candidate.bytes)
        return needed_for_size or self._merit(candidate) > TIMING_NOISE

    def _beats(self, candidate: Candidate, other: Candidate) -> bool:
        misses = [self.misses(candidate), self.misses(other)]
        if misses[0] != misses[1]:
            return misses[0] < misses[1]
        if self.goal.weights:
            return self._weighted_gain(candidate) > self._weighted_gain(other)
        if self.goal.kind == "integers":
            return self.quantized_share(candidate) >= self.quantized_share(other)
        ratio = self._merit(candidate) / self._merit(other)
        if not 1 / TIMING_NOISE <= ratio <= TIMING_NOISE:
            return ratio > 1
        if self.goal.kind == "size" and candidate.timing and other.timing:
            ratio = candidate.timing.speedup / other.timing.speedup
        # A tie goes by the probe and not by the score, whose noise would flatter whichever candidate it picked.
        return candidate.fidelity > other.fidelity if 1 / TIMING_NOISE <= ratio <= TIMING_NOISE else ratio > 1

    def _weighted_gain(self, candidate: Candidate) -> float:
        assert candidate.timing and candidate.verdict
        baseline = self.baseline
        # A runtime widens weights that have no integer kernel when it loads them.
        widened = 3 * self._parameters(candidate, "weight_only")
        gains: dict[Objective, float] = {
            "speed": math.log(candidate.timing.speedup),
            "size": math.log(self.original_bytes / candidate.bytes),
            "memory": math.log(self.original_bytes / (candidate.bytes + widened)),
            "score": baseline.gain(candidate.verdict.score, over=baseline.score) / (abs(baseline.score) or 1),
        }
        return sum(weight * gains[name] for name, weight in self.goal.weights.items())

    def quantized_share(self, candidate: Candidate) -> float:
        """Of its weights. Those without an integer kernel count for half."""
        layers = candidate.planner.stage(candidate.recipe).model.graph.layers
        left = self._parameters(candidate, "float") + self._parameters(candidate, "weight_only") / 2
        return 1 - left / (sum(layer.parameters for layer in layers.values()) or 1)

    def _parameters(self, candidate: Candidate, mode: Mode) -> int:
        layers = candidate.planner.stage(candidate.recipe).model.graph.layers
        return sum(layer.parameters for name, layer in layers.items() if candidate.recipe.mode(name) == mode)

    def misses(self, candidate: Candidate) -> int:
        """How many of the goal's limits on speed and size it misses."""
        assert candidate.timing
        too_slow = candidate.timing.speedup < (self.goal.min_speedup or 0)
        return too_slow + (candidate.bytes > (self.goal.max_bytes or math.inf))
