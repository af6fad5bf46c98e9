"""Builds candidates and measures them. It decides nothing, but remembers the best that it has verified."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from featherweight.engine.core.errors import RuntimeFailure
from featherweight.engine.core.graph import Mode
from featherweight.engine.core.parallel import ordered_map
from featherweight.engine.core.plan import Plan
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.core.roles import Artifact, Kernel, Runtime
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.metrics import fidelity_db
from featherweight.engine.data.padding import blank_padding
from featherweight.engine.methods.planner import Planner
from featherweight.engine.tuning.clock import SearchOver
from featherweight.engine.tuning.history import History, Journal
from featherweight.engine.tuning.layer_times import profile
from featherweight.engine.tuning.samples import Samples
from featherweight.engine.tuning.space import Goal, Objective
from featherweight.engine.tuning.timing import Timing, race
from featherweight.engine.tuning.trial import Outcome, Trial
from featherweight.engine.tuning.verdict import Baseline, Judge, Verdict

# Timings of one model differ by about this much from one race to the next.
TIMING_NOISE = 1.03
_RACE_SECONDS = 3.0
# A timing that decides nothing gets this share of the time.
_ONLY_REPORTED = 0.15
_PROBE_SHARES = 11  # prime, so that padded batches spread over them


@dataclass
class Candidate:
    description: str
    plan: Plan
    artifact: Artifact
    started: float
    probe_db: float | None = None
    verdict: Verdict | None = None
    timing: Timing | None = None
    error: str | None = None
    trial: int | None = None
    bytes: int = field(init=False)

    def __post_init__(self) -> None:
        self.bytes = self.artifact.bytes

    @property
    def recipe(self) -> Recipe:
        return self.plan.recipe

    @property
    def fidelity(self) -> float:
        return -math.inf if self.probe_db is None else self.probe_db

    @property
    def passed(self) -> bool:
        return self.verdict is not None and self.verdict.within_budget


@dataclass
class Workbench:
    original: Artifact
    planner: Planner
    runtime: Runtime
    judge: Judge
    samples: Samples
    history: History
    goal: Goal
    threads: int
    progress: Progress
    train: Callable[[Recipe], Artifact] | None = None
    journal: Journal = field(default_factory=Journal)
    keeps_frontier: bool = False
    probing: Runtime | None = None
    """Runs the probes, if `runtime` is too coarse for them."""
    baseline: Baseline = field(init=False)
    best: Candidate | None = None
    scored: list[Candidate] = field(default_factory=list)
    _written: list[Candidate] = field(default_factory=list)

    def score_original(self) -> None:
        self.baseline = self.judge.baseline(self.original.path)
        self.journal.begin(self.original, self.baseline.score)

    def replay(self, folder: Path) -> None:
        """Takes in the trials of the run that this one resumes. They are judged by today's budget."""
        for trial, artifact in self.journal.earlier(folder):
            plan = self.planner.plan(Recipe.from_dict(trial.recipe))
            self._written.append(candidate := Candidate(trial.description, plan, artifact, time.monotonic()))
            if trial.latency_ms and trial.speedup:
                candidate.timing = Timing(trial.latency_ms, trial.latency_ms, trial.speedup)
            candidate.probe_db = trial.probe_db
            self._score(candidate)
            self.discard_all_but()

    def build(self, recipe: Recipe, description: str, *, standalone: bool = True) -> Candidate:
        started = time.monotonic()
        plan = self.planner.plan(recipe)
        artifact = self.planner.stage(recipe).model.write(plan, self.planner.store, standalone=standalone)
        self._written.append(Candidate(description, plan, artifact, started))
        return self._written[-1]

    def in_float(self, recipe: Recipe) -> Candidate:
        """The model that the recipe would quantize."""
        return self.build(replace(recipe, layers={}), "float", standalone=False)

    @property
    def frontier(self) -> list[Candidate]:
        """The candidates scored on every row that no other beats in both score and goal, from the least gain up."""
        whole = [x for x in self.scored if self.keeps_frontier and x.verdict and not x.verdict.stopped_early]
        kept, highest = [], -math.inf
        for candidate in sorted(whole, key=self._merit, reverse=True):
            assert candidate.verdict
            if (gain := self.baseline.gain(candidate.verdict.cautious_score, over=0)) > highest:
                kept.append(candidate)
                highest = gain
        return kept[::-1]

    def discard_all_but(self, *kept: Candidate) -> None:
        kept += (*self.frontier, *([self.best] if self.best else ()))
        for candidate in self._written:
            if not any(candidate is other for other in kept):
                candidate.artifact.delete()

    def outputs(self, artifact: Artifact, batches: Sequence[Arrays]) -> list[Arrays]:
        session = (self.probing or self.runtime).open(artifact.path)
        return list(map(blank_padding, ordered_map(session.run, batches), batches))

    def probe(self, candidate: Candidate, batches: int | None = None) -> float:
        """Its SQNR against the original on the probe rows: a fine measure that needs no labels and spends none."""
        try:
            outputs = self.outputs(candidate.artifact, self.samples.probe[:batches])
        except RuntimeFailure as error:
            candidate.error = str(error)
            return -math.inf
        parts = self.planner.stage(Recipe()).model.graph.output_parts
        # Averaged in dB over several shares of the rows, since the noise of a few rows can drown that of all others.
        shares, reference = min(_PROBE_SHARES, len(outputs)), self._reference[:batches]
        each = [fidelity_db(reference[start::shares], outputs[start::shares], parts) for start in range(shares)]
        candidate.probe_db = sum(each) / shares
        return candidate.probe_db

    @cached_property
    def _reference(self) -> list[Arrays]:
        return self.outputs(self.original, self.samples.probe)

    def race(self, *artifacts: Artifact, seconds: float = _RACE_SECONDS) -> list[Timing]:
        with self.progress.task("Timing"):
            sessions = [self.runtime.open(artifact.path, self.threads) for artifact in artifacts]
            decides = self.goal.kind != "integers"
            return race(sessions, self.samples.timing, seconds if decides else seconds * _ONLY_REPORTED)

    def speedup(self, candidate: Candidate, over: Candidate) -> float:
        try:
            return self.race(over.artifact, candidate.artifact)[1].speedup
        except RuntimeFailure as error:
            candidate.error = str(error)
            return 0.0

    def kernels(self, artifact: Artifact) -> list[Kernel]:
        with self.progress.task("Profiling"):
            return profile(self.runtime, artifact.path, self.samples.timing, self.threads)

    def verify(self, candidate: Candidate) -> bool:
        """Loads the written file, scores it and times it. Returns whether it is within budget."""
        if known := self.scored_as(candidate.recipe):
            return known.passed
        if self.goal.max_scored is not None and len(self.scored) >= self.goal.max_scored:
            raise SearchOver("the limit on trials was reached")
        if candidate.trial is not None:
            candidate.started = time.monotonic()
        if self.train:
            candidate.artifact.delete()
            candidate.artifact = self.train(candidate.recipe)
            candidate.bytes, candidate.probe_db = candidate.artifact.bytes, None
        self._score(candidate)
        self.journal.add(self.history.trials[-1], candidate.artifact, self.planner.stage(candidate.recipe).model.graph)
        return candidate.passed

    def scored_as(self, recipe: Recipe) -> Candidate | None:
        substance = self.planner.plan(recipe).substance
        return next((candidate for candidate in self.scored if candidate.plan.substance == substance), None)

    def _score(self, candidate: Candidate) -> None:
        if candidate.probe_db is None:
            self.probe(candidate)
        try:
            # Cuts go on until the budget is spent, so one that passes may well have been lucky.
            among = len(self.scored) + 1 if candidate.recipe.cuts else 0
            verdict = self.judge.judge(candidate.artifact.path, among)
            candidate.timing = candidate.timing or self._timed(candidate)
            candidate.verdict = verdict
        except RuntimeFailure as error:
            candidate.error = str(error)
        self.scored.append(candidate)
        if candidate.passed and self._gains(candidate) and (self.best is None or self._beats(candidate, self.best)):
            self.best = candidate
        self.record(candidate)
        self.progress.note(_summary(candidate))

    def _timed(self, candidate: Candidate) -> Timing:
        """Cuts race the best so far: a busy machine slows like models alike, and the original by another factor."""
        if not (candidate.recipe.cuts and self.best and self.best.timing):
            return self.race(self.original, candidate.artifact)[1]
        timing = self.race(self.best.artifact, candidate.artifact)[1]
        return replace(timing, speedup=timing.speedup * self.best.timing.speedup)

    def record(self, candidate: Candidate, remark: str = "") -> None:
        verdict, timing = candidate.verdict, candidate.timing
        candidate.trial = len(self.history.trials) + 1
        trial = Trial(
            candidate.trial,
            f"{candidate.description}: {remark}" if remark else candidate.description,
            _outcome(candidate),
            candidate.recipe.to_dict(),
            time.monotonic() - candidate.started,
            candidate.bytes,
            candidate.probe_db,
            score=verdict.score if verdict else None,
            interval=verdict.interval if verdict else None,
            rows=verdict.rows if verdict else None,
            latency_ms=timing.latency_ms if timing else None,
            speedup=timing.speedup if timing else None,
            error=candidate.error,
            expected=verdict.expected if verdict else None,
        )
        self.history.add(trial)

    def _merit(self, candidate: Candidate) -> float:
        assert candidate.timing
        return candidate.timing.speedup if self.goal.kind == "speed" else self.original.bytes / candidate.bytes

    def _gains(self, candidate: Candidate) -> bool:
        if self.goal.kind == "integers" or not self.goal.must_gain:
            return candidate.recipe.changes_layers
        needed_for_size = self.original.bytes > max(self.goal.max_bytes or math.inf, candidate.bytes)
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
            "size": math.log(self.original.bytes / candidate.bytes),
            "memory": math.log(self.original.bytes / (candidate.bytes + widened)),
            "score": baseline.gain(candidate.verdict.score, over=baseline.score) / (abs(baseline.score) or 1),
        }
        return sum(weight * gains[name] for name, weight in self.goal.weights.items())

    def quantized_share(self, candidate: Candidate) -> float:
        """Of its weights. Those without an integer kernel count for half."""
        layers = self.planner.stage(candidate.recipe).model.graph.layers
        left = self._parameters(candidate, "float") + self._parameters(candidate, "weight_only") / 2
        return 1 - left / (sum(layer.parameters for layer in layers.values()) or 1)

    def _parameters(self, candidate: Candidate, mode: Mode) -> int:
        layers = self.planner.stage(candidate.recipe).model.graph.layers
        return sum(layer.parameters for name, layer in layers.items() if candidate.recipe.mode(name) == mode)

    def misses(self, candidate: Candidate) -> int:
        """How many of the goal's limits on speed and size it misses."""
        assert candidate.timing
        too_slow = candidate.timing.speedup < (self.goal.min_speedup or 0)
        return too_slow + (candidate.bytes > (self.goal.max_bytes or math.inf))


def _outcome(candidate: Candidate) -> Outcome:
    if candidate.verdict is None:
        return "failed" if candidate.error else "probed"
    if candidate.verdict.stopped_early:
        return "stopped_early"
    return "within_budget" if candidate.passed else "over_budget"


def _summary(candidate: Candidate) -> str:
    start = f"Trial {candidate.trial} ({candidate.description})"
    if candidate.verdict is None or candidate.timing is None:
        return f"{start} failed: {candidate.error}"
    outcome = _outcome(candidate).replace("_", " ")
    score = f"score {candidate.verdict.score:.4g}"
    score += "" if candidate.verdict.expected is None else f" ({candidate.verdict.expected:.4g} expected on new rows)"
    return f"{start}: {candidate.timing.speedup:.2f}× the speed, {score}, {outcome}"
