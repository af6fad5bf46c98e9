"""The role of whatever runs models over rows. The one here does so in this process; a cluster can take its place."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from featherweight.engine.core.parallel import ordered_map
from featherweight.engine.core.progress import Advance
from featherweight.engine.core.roles import Format, Runtime, Session
from featherweight.engine.core.signature import Arrays

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Batches:
    count: int
    read: Callable[[], Iterable[Any]]
    read_from: Callable[[int], Iterable[Any]] | None = None
    """Starts at a later batch, without the cost of those before it."""

    @classmethod
    def of(cls, held: Sequence[Arrays]) -> Batches:
        return cls(len(held), lambda: held)


@dataclass(frozen=True)
class Shard:
    batches: Batches
    start: int = 0
    stop: int | None = None

    def read(self) -> Iterable[Any]:
        if self.batches.read_from is None:
            return islice(self.batches.read(), self.start, self.stop)
        return islice(self.batches.read_from(self.start), None if self.stop is None else self.stop - self.start)


@dataclass(frozen=True)
class Runnable:
    """A written model, which no longer changes."""

    runtime: Runtime
    path: Path


@dataclass(frozen=True)
class Task:
    work: Callable[[Any, Iterable[Any]], Iterable[Any]]
    """Is given the `Format`, or a session of the `Runnable`, and the shard's batches. It must pickle."""
    model: Runnable | Format
    shard: Shard
    any_cpu: bool = False
    """Whether another kind of CPU may do it, whose kernels round differently."""


@dataclass(frozen=True)
class Outcome:
    results: Iterable[Any]
    """Reading them raises what the task raised."""
    other_cpu: str | None = None
    """The name of the CPU that did the work, if it is not like this machine's."""


def run_session(session: Session, inputs: Arrays) -> Arrays:
    return session.run(inputs)


def answer_each(answer: Callable[[Session, Any], Answer], session: Session, batches: Iterable[Any]) -> Iterable[Answer]:
    return ordered_map(partial(answer, session), batches)


class Executor:
    """Does each task here, on every core, as its results are read."""

    @property
    def notes(self) -> list[str]:
        """What the report should say of where the work was done."""
        return []

    def shards(self, batches: Batches, *, few: bool = False) -> list[Shard]:
        """`few` is for work that is short, or dear to start, and never stops early."""
        return [Shard(batches)]

    def map(self, tasks: Iterable[Task], advance: Advance | None = None) -> Generator[Outcome, None, None]:
        """In order. While it waits it calls `advance(0)`, which may raise. Once it is closed, nothing is running."""
        for task in tasks:
            with closing(self._results(task)) as results:
                yield Outcome(results)

    def answers(
        self,
        model: Runnable,
        batches: Batches,
        answer: Callable[[Session, Any], Any] = run_session,
        advance: Advance | None = None,
        other_cpus: set[str] | None = None,
        *,
        few: bool = False,
    ) -> Generator[Any, None, None]:
        """One for each batch. Other kinds of CPU take part only if there is a set to put their names in."""
        work = partial(answer_each, answer)
        tasks = (Task(work, model, shard, other_cpus is not None) for shard in self.shards(batches, few=few))
        with closing(self.map(tasks, advance)) as outcomes:
            for outcome in outcomes:
                if outcome.other_cpu and other_cpus is not None:
                    other_cpus.add(outcome.other_cpu)
                yield from outcome.results

    def _results(self, task: Task) -> Generator[Any, None, None]:
        yield from task.work(self._open(task.model), task.shard.read())

    def _open(self, model: Runnable | Format) -> Session | Format:
        return model.runtime.open(model.path, threads=1) if isinstance(model, Runnable) else model


IN_PROCESS = Executor()
