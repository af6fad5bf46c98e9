"""Builds candidates and measures them. It decides nothing, but remembers the best that it has verified."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from featherweight.engine.backends.isolation.runtime import with_sessions
from featherweight.engine.core.disk import writing_temporarily
from featherweight.engine.core.errors import RuntimeCrash, RuntimeFailure
from featherweight.engine.core.plain import digest_of
from featherweight.engine.core.plan import Plan
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.core.roles import Artifact, Kernel, Runtime
from featherweight.engine.methods.planner import Planner
from featherweight.engine.tuning.candidate import Candidate as Candidate
from featherweight.engine.tuning.clock import SearchOver
from featherweight.engine.tuning.history import History
from featherweight.engine.tuning.journal import Journal, Judgement, Value
from featherweight.engine.tuning.layer_times import profile
from featherweight.engine.tuning.probing import Prober
from featherweight.engine.tuning.ranking import Ranking
from featherweight.engine.tuning.samples import Samples
from featherweight.engine.tuning.space import Goal
from featherweight.engine.tuning.timing import Timing, race
from featherweight.engine.tuning.verdict import Baseline, Judge

_RACE_SECONDS, _PROFILE_BYTES = 3.0, 1 << 20
# A timing that decides nothing gets this share of the time.
_ONLY_REPORTED = 0.15


@dataclass
class Workbench:
    original: Artifact
    planner: Planner
    runtime: Runtime
    """Times and profiles, always on this machine."""
    judge: Judge
    prober: Prober
    samples: Samples
    history: History
    goal: Goal
    threads: int
    progress: Progress
    train: Callable[[Recipe], Artifact] | None = None
    journal: Journal = field(default_factory=Journal)
    keeps_frontier: bool = False
    baseline: Baseline = field(init=False)
    ranking: Ranking = field(init=False)
    best: Candidate | None = None
    scored: list[Candidate] = field(default_factory=list)
    _written: list[Candidate] = field(default_factory=list)
    _substances: dict[str, str] = field(default_factory=dict)
    _replayed: dict[str, int] = field(default_factory=dict)
    """The numbers of the earlier run's unscored trials, which the search will record again."""

    def score_original(self) -> None:
        self.baseline = self.judge.baseline(self.original.path)
        self.ranking = Ranking(self.goal, self.baseline, self.original.bytes)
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
        return self.journal.remember(_key(what, *about), kind, compute)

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
        return self.ranking.frontier(self.scored) if self.keeps_frontier else []

    def discard_all_but(self, *kept: Candidate) -> None:
        kept += (*self.frontier, *([self.best] if self.best else ()))
        for candidate in self._written:
            if not any(candidate is other for other in kept):
                candidate.discard()

    def probe(self, candidate: Candidate) -> float:
        """Its SQNR against the original on the probe rows: a fine measure that needs no labels and spends none."""
        return self._probed(candidate, lambda: self.prober.fidelity(candidate.artifact), None)

    def probe_each(self, recipes: Sequence[Recipe], batches: int) -> Generator[float, None, None]:
        """Of models that are written for this alone, on so many batches. Workers take several at once."""
        candidates = [Candidate("", recipe, self.planner, standalone=False) for recipe in recipes]
        self._written += candidates
        new = [x for x in candidates if not self.journal.knows(_key("probe", x.recipe, batches))]
        with closing(self.prober.each((x.artifact for x in new), batches)) as measures:
            for candidate in candidates:
                measure = next(measures) if candidate in new else partial(self._probe_alone, candidate, batches)
                yield self._probed(candidate, measure, batches)
                candidate.discard()

    def _probe_alone(self, candidate: Candidate, batches: int) -> float:
        with closing(self.prober.each([candidate.artifact], batches)) as measures:
            return next(measures)()

    def _probed(self, candidate: Candidate, measure: Callable[[], float], batches: int | None) -> float:
        if (found := self._measured(candidate, "probe", measure, batches)) is None:
            return -math.inf
        candidate.probe_db = found
        return found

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

    def race(self, *artifacts: Artifact, seconds: float = _RACE_SECONDS) -> list[Timing]:
        paths, seconds = [x.path for x in artifacts], seconds * (_ONLY_REPORTED if self.goal.kind == "integers" else 1)
        with self.progress.task("Timing"):
            return with_sessions(self.runtime, paths, self.threads, race, self.samples.timing, seconds)

    def speedup(self, candidate: Candidate, over: Candidate) -> float:
        def measure() -> float:
            return self.race(over.artifact, candidate.artifact)[1].speedup

        return self._measured(candidate, "speedup", measure, over.recipe) or 0.0

    def kernels(self, artifact: Artifact) -> list[Kernel]:
        with self.progress.task("Profiling"), writing_temporarily(self.original.bytes + _PROFILE_BYTES):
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
                if verdict.other_cpus and self.ranking.improves(candidate, self.best):
                    own = self.judge.judge(candidate.artifact.path, among, here=True)
                    candidate.verdict = replace(own, other_cpus=verdict.other_cpus, elsewhere=verdict.score)
        except RuntimeFailure as error:
            candidate.verdict, candidate.error = None, str(error)
        candidate.trial = len(self.history.trials) + 1
        self._enter(candidate)
        self._add(candidate, candidate.description, Judgement(candidate.verdict, candidate.timing))
        self.progress.note(candidate.summary(self.baseline.metric))

    def _enter(self, candidate: Candidate) -> None:
        self.scored.append(candidate)
        if self.ranking.improves(candidate, self.best):
            self.best = candidate

    def _timed(self, candidate: Candidate) -> Timing:
        """A variant races the best so far: a busy machine slows like models alike, and the original otherwise."""
        if not ((candidate.recipe.cuts or candidate.is_variant) and self.best and self.best.timing):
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


def _key(what: str, *about: object) -> str:
    return f"{what} {digest_of(about)}" if about else what
