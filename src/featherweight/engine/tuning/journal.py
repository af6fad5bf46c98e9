"""What a search tells a later run that resumes it, and hears from an earlier one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from featherweight.engine.core.graph import Graph
from featherweight.engine.core.plan import Plan
from featherweight.engine.core.roles import Artifact
from featherweight.engine.core.store import TensorStore
from featherweight.engine.tuning.candidate import Candidate
from featherweight.engine.tuning.timing import Timing
from featherweight.engine.tuning.trial import Trial
from featherweight.engine.tuning.verdict import Verdict

Value = TypeVar("Value")


@dataclass(frozen=True)
class Judgement:
    """Of a trial that was given to the judge. One that failed there has neither."""

    verdict: Verdict | None
    timing: Timing | None


class Journal:
    """This one keeps nothing.

    A journal may keep the scored trials' files, which are then judged again. Or it keeps every measurement, so that
    the search takes the same path without the work, and the files of the best trials alone.
    """

    keeps_measurements = False
    seconds = 0.0
    """How long the runs before this one took, up to the last thing that they saved."""

    def begin(self, original: Artifact, score: float | None) -> None:
        pass

    def earlier(self, folder: Path) -> Iterator[tuple[Trial, Artifact | None]]:
        """The trials of the run that this one resumes, with their files put into the folder."""
        return iter(())

    def judgement(self, trial: Trial) -> Judgement | None:
        return None

    def plans(self, store: TensorStore) -> Iterator[tuple[int | None, Plan, bool]]:
        """The earlier plans, each with its trial if it has one, and whether its arrays were put into the store."""
        return iter(())

    def add(self, trial: Trial, artifact: Artifact, graph: Graph) -> None:
        """Is told of each scored trial while its files exist."""

    def save(
        self, trial: Trial | None, judgement: Judgement | None, best: Candidate | None, others: Sequence[Candidate]
    ) -> None:
        """Is told of every trial, and of the candidates that the result would hold if the search ended now."""

    def hold(self, plan: Plan, store: TensorStore) -> None:
        """Is given what a long training made, before that is a trial."""

    def knows(self, key: str) -> bool:
        """Whether `remember` has a value waiting."""
        return False

    def remember(self, key: str, kind: Any, compute: Callable[[], Value]) -> Value:
        """What the earlier run computed under this key, if it got so far. `kind` is the value's type."""
        return compute()
