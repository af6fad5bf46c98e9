"""Builds candidates and measures them. It decides nothing, but remembers the best that it has verified."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from featherweight.engine.backends.isolation.runtime import with_sessions
from featherweight.engine.core.disk import writing_temporarily
from featherweight.engine.core.errors import RuntimeCrash, RuntimeFailure
from featherweight.engine.core.graph import Mode
from featherweight.engine.core.parallel import ordered_map
from featherweight.engine.core.plain import digest_of
from featherweight.engine.core.plan import Plan
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.core.roles import Artifact, Kernel, Runtime
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.metrics import fidelity_db
from featherweight.engine.data.padding import blank_padding
from featherweight.engine.methods.planner import Planner
from featherweight.engine.tuning.candidate import Candidate as Candidate
from featherweight.engine.tuning.clock import SearchOver
from featherweight.engine.tuning.history import History
from featherweight.engine.tuning.journal import Journal, Judgement, Value
from featherweight.engine.tuning.layer_times import profile
from featherweight.engine.tuning.samples import Samples
from featherweight.engine.tuning.space import Goal, Objective
from featherweight.engine.tuning.timing import Timing, race
from featherweight.engine.tuning.verdict import Baseline, Judge

# Timings of one model differ by about this much from one race to the next.
TIMING_NOISE = 1.03
_RACE_SECONDS, _PROFILE_BYTES = 3.0, 1 << 20
# A timing that decides nothing gets this share of the time.
_ONLY_REPORTED = 0.15
_PROBE_SHARES = 11  # prime, so that padded batches spread over them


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
    isolated: Runtime | None = None
    """`runtime` in a process of its own."""
    baseline: Baseline = field(init=False)
    best: Candidate | None = None
    scored: list[Candidate] = field(default_factory=list)
    _written: list[Candidate] = field(default_factory=list)
    _substances: dict[str, str] = field(default_factory=dict)
    _replayed: dict[str, int] = field(default_factory=dict)
    """The numbers of the earlier run's unscored trials, which the search will record again."""

    def score_original(self) -> None:
        self.baseline = self.judge.baseline(self.original.path)
        self.journal.begin(self.original, self.baseline.score)

    def replay(self, folder: Path) -> None:
        """Takes in the trials of the run that this one resumes. Without a verdict, today's budget judges them."""
        plans = {}
        for number, plan, has_arrays in self.journal.plans(self.planner.store):
            plans[number] = plan
            if has_arrays:
                self.planner.adopt(plan)
        for trial, artifact in self.journal.earlier(folder):
            candidate = Candidate(trial.description, Recipe.from_dict(trial.recipe), self.planner)
            candidate.bytes, candidate.probe_db, candidate.error = trial.bytes or 0, trial.probe_db, trial.error
            self._written.append(candidate)
            if artifact:
                candidate.artifact = artifact
            if trial.number in plans:
                candidate.plan = plans[trial.number]
            if not self.journal.keeps_measurements:
                if trial.latency_ms and trial.speedup:
                    candidate.timing = Timing(trial.latency_ms, trial.latency_ms, trial.speedup)
                candidate.error = None
                self._score(candidate)
                self.discard_all_but()
                continue
            self.history.trials.append(trial)
            if judgement := self.journal.judgement(trial):
                candidate.trial, candidate.verdict, candidate.timing = trial.number, judgement.verdict, judgement.timing
                self._enter(candidate)
            else:
                self._replayed[digest_of([trial.description, candidate.recipe])] = trial.number
        self.save()

    def save(self) -> None:
        """Has the journal catch up, as it must after a resume, a full disk or an interruption."""
        self.journal.save(None, None, self.best, self.frontier)

    def remember(self, what: str, kind: Any, compute: Callable[[], Value], *about: object) -> Value:
        """For whatever is slow to find or may come out otherwise, so that a resumed search takes the same path."""
        return self.journal.remember(f"{what} {digest_of(about)}" if about else what, kind, compute)

    def build(self, recipe: Recipe, description: str, *, standalone: bool = True) -> Candidate:
        def write() -> int:
            if recipe.distilled and standalone:
                self.journal.hold(Plan("", "", recipe, self.planner.stage(recipe).rewrites), self.planner.store)
            return candidate.artifact.bytes

        self._written.append(candidate := Candidate(description, recipe, self.planner, standalone))
        candidate.bytes = self.remember("bytes", int, write, recipe, standalone)
        return candidate

    def substance(self, recipe: Recipe) -> str:
        """Equal for recipes that give the same model."""
        if (key := digest_of(recipe)) not in self._substances:
            found = self.remember("substance", str, lambda: digest_of(self.planner.plan(recipe).substance), recipe)
            self._substances[key] = found
        return self._substances[key]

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
                candidate.discard()

    def outputs(self, artifact: Artifact, batches: Sequence[Arrays]) -> list[Arrays]:
        session = (self.probing or self._runner).open(artifact.path)
        return list(map(blank_padding, ordered_map(session.run, batches), batches))

    def probe(self, candidate: Candidate, batches: int | None = None) -> float:
        """Its SQNR against the original on the probe rows: a fine measure that needs no labels and spends none."""
        found = self._measured(candidate, "probe", lambda: self._fidelity(candidate, batches), batches)
        if found is None:
            return -math.inf
        candidate.probe_db = found
        return found

    def _fidelity(self, candidate: Candidate, batches: int | None) -> float:
        outputs = self.outputs(candidate.artifact, self.samples.probe[:batches])
        parts = self.planner.stage(Recipe()).model.graph.output_parts
        # Averaged in dB over several shares of the rows, since the noise of a few rows can drown that of all others.
        shares, reference = min(_PROBE_SHARES, len(outputs)), self._reference[:batches]
        each = [fidelity_db(reference[start::shares], outputs[start::shares], parts) for start in range(shares)]
        return sum(each) / shares

    def _measured(self, candidate: Candidate, what: str, measure: Callable[[], float], *about: object) -> float | None:
        """None if the candidate does not run, which it then notes."""

        def attempt() -> tuple[float | None, str | None, bool]:
            try:
                return measure(), None, False
            except RuntimeFailure as error:
                return None, str(error), isinstance(error, RuntimeCrash)

        kind = tuple[float | None, str | None, bool]
        value, error, crashed = self.remember(what, kind, attempt, candidate.recipe, *about)
        candidate.error, candidate.crashed = error or candidate.error, crashed or candidate.crashed
        return value

    @property
    def _runner(self) -> Runtime:
        return self.isolated or self.runtime

    @cached_property
    def _reference(self) -> list[Arrays]:
        return self.outputs(self.original, self.samples.probe)

    def race(self, *artifacts: Artifact, seconds: float = _RACE_SECONDS) -> list[Timing]:
        paths, seconds = [x.path for x in artifacts], seconds * (_ONLY_REPORTED if self.goal.kind == "integers" else 1)
        with self.progress.task("Timing"):
            return with_sessions(self._runner, paths, self.threads, race, self.samples.timing, seconds)

    def speedup(self, candidate: Candidate, over: Candidate) -> float:
        def measure() -> float:
            return self.race(over.artifact, candidate.artifact)[1].speedup

        return self._measured(candidate, "speedup", measure, over.recipe) or 0.0

    def kernels(self, artifact: Artifact) -> list[Kernel]:
        with self.progress.task("Profiling"), writing_temporarily(self.original.bytes + _PROFILE_BYTES):
            return profile(self._runner, artifact.path, self.samples.timing, self.threads)

    def verify(self, candidate: Candidate) -> bool:
        """Loads the written file, scores it and times it. Returns whether it is within budget."""
        if known := self.scored_as(candidate.recipe):
            return known.passed
        if self.goal.max_scored is not None and len(self.scored) >= self.goal.max_scored:
            raise SearchOver("the limit on trials was reached")
        if candidate.trial is not None:
            candidate.started = time.monotonic()
        if self.train:
            candidate.discard()
            candidate.artifact = self.train(candidate.recipe)
            candidate.bytes, candidate.probe_db = candidate.artifact.bytes, None
        self._score(candidate)
        self.journal.add(self.history.trials[-1], candidate.artifact, self.planner.stage(candidate.recipe).model.graph)
        return candidate.passed

    def scored_as(self, recipe: Recipe) -> Candidate | None:
        if same := next((candidate for candidate in self.scored if candidate.recipe == recipe), None):
            return same
        substance = self.substance(recipe)
        return next((candidate for candidate in self.scored if self.substance(candidate.recipe) == substance), None)

    def _score(self, candidate: Candidate) -> None:
        if candidate.probe_db is None and not candidate.crashed:
            self.probe(candidate)
        try:
            if not candidate.crashed:  # a user's evaluator would run it in this process
                # Cuts go on until the budget is spent, so one that passes may well have been lucky.
                among = len(self.scored) + 1 if candidate.recipe.cuts else 0
                verdict = self.judge.judge(candidate.artifact.path, among)
                candidate.timing = candidate.timing or self._timed(candidate)
                candidate.verdict = verdict
        except RuntimeFailure as error:
            candidate.error = str(error)
        candidate.trial = len(self.history.trials) + 1
        self._enter(candidate)
        self._add(candidate, candidate.description, Judgement(candidate.verdict, candidate.timing))
        self.progress.note(candidate.summary)

    def _enter(self, candidate: Candidate) -> None:
        self.scored.append(candidate)
        if candidate.passed and self._gains(candidate) and (self.best is None or self._beats(candidate, self.best)):
            self.best = candidate

    def _timed(self, candidate: Candidate) -> Timing:
        """Cuts race the best so far: a busy machine slows like models alike, and the original by another factor."""
        if not (candidate.recipe.cuts and self.best and self.best.timing):
            return self.race(self.original, candidate.artifact)[1]
        timing = self.race(self.best.artifact, candidate.artifact)[1]
        return replace(timing, speedup=timing.speedup * self.best.timing.speedup)

    def record(self, candidate: Candidate, remark: str = "") -> None:
        """As a trial that is not scored."""
        description = f"{candidate.description}: {remark}" if remark else candidate.description
        candidate.trial = self._replayed.pop(digest_of([description, candidate.recipe]), None)
        if candidate.trial is None:
            candidate.trial = len(self.history.trials) + 1
            self._add(candidate, description, None)

    def _add(self, candidate: Candidate, description: str, judgement: Judgement | None) -> None:
        """The journal comes first, so that no trial in the history is lost to a kill."""
        trial = candidate.as_trial(description)
        try:
            self.journal.save(trial, judgement, self.best, self.frontier)
        finally:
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
