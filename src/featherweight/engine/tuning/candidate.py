"""A model that the search considers, and what is known of it so far."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field
from functools import cached_property

from featherweight.engine.core.plan import Plan
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.core.roles import Artifact
from featherweight.engine.methods.planner import Planner
from featherweight.engine.tuning.timing import Timing
from featherweight.engine.tuning.trial import Outcome, Trial
from featherweight.engine.tuning.verdict import Verdict


@dataclass(eq=False)
class Candidate:
    """It is planned and written when that is first needed, which in a resumed run may be never."""

    description: str
    recipe: Recipe
    planner: Planner
    standalone: bool = True
    is_variant: bool = False
    """Whether it differs from the best so far by too little to tell in separate races."""
    started: float = field(default_factory=time.monotonic)
    bytes: int = 0
    probe_db: float | None = None
    verdict: Verdict | None = None
    timing: Timing | None = None
    error: str | None = None
    crashed: bool = False
    trial: int | None = None

    @cached_property
    def plan(self) -> Plan:
        return self.planner.plan(self.recipe)

    @cached_property
    def artifact(self) -> Artifact:
        return self.planner.stage(self.recipe).model.write(self.plan, self.planner.store, standalone=self.standalone)

    def discard(self) -> None:
        if "artifact" in vars(self):
            self.artifact.delete()

    @property
    def fidelity(self) -> float:
        return -math.inf if self.probe_db is None else self.probe_db

    @property
    def passed(self) -> bool:
        return self.verdict is not None and self.verdict.within_budget

    @property
    def outcome(self) -> Outcome:
        if self.verdict is None:
            return "failed" if self.error else "probed"
        if self.verdict.stopped_early:
            return "stopped_early"
        return "within_budget" if self.passed else "over_budget"

    def as_trial(self, description: str) -> Trial:
        verdict, timing = self.verdict, self.timing
        assert self.trial
        return Trial(
            self.trial,
            description,
            self.outcome,
            self.recipe.to_dict(),
            time.monotonic() - self.started,
            self.bytes if self.standalone else None,  # the others leave most of their weights in another file
            self.probe_db,
            score=verdict.score if verdict else None,
            interval=verdict.interval if verdict else None,
            rows=verdict.rows if verdict else None,
            latency_ms=timing.latency_ms if timing else None,
            speedup=timing.speedup if timing else None,
            error=self.error,
            expected=verdict.expected if verdict else None,
        )

    def summary(self, metric: str) -> str:
        start, verdict = f"Trial {self.trial} ({self.description})", self.verdict
        if verdict is None or self.timing is None:
            return f"{start} failed: {self.error}"
        score = f"{metric} {verdict.score:.4g}"
        score += "" if verdict.expected is None else f" ({verdict.expected:.4g} expected on new rows)"
        return f"{start}: {self.timing.speedup:.2f}× the speed, {score}, {self.outcome.replace('_', ' ')}"
