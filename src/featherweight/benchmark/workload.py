"""The batches that are timed. They are read beforehand, so that loading them takes no core from the model."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any, Protocol

from featherweight.config import BenchmarkConfig
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.progress import Progress

LOADER = "b_dataloader"
_MOST_BYTES, _MOST_BATCHES = 250_000_000, 10_000


@dataclass(frozen=True)
class Batch:
    inputs: Any
    rows: int
    bytes: int


Prepare = Callable[[Any], Callable[[], object]]
"""From a batch's inputs, the call to time. It returns when the outputs are ready."""


class Subject(Protocol):
    """A model, in a form that can be copied to an instance."""

    @property
    def native(self) -> Any:
        """What `b_func` gets."""

    def batches(self, loader: Iterable[Any]) -> Iterator[Batch]: ...

    def running(self, intra_threads: int, inter_threads: int | None) -> AbstractContextManager[Prepare]: ...


@dataclass(frozen=True)
class Workload:
    batches: list[Batch]
    warmup: int
    timed: int

    def measure(self, prepare: Prepare, wait_for_others: Callable[[], object]) -> list[tuple[int, float]]:
        """Each timed batch's rows and seconds."""
        batches, times = cycle(self.batches), []
        for batch in islice(batches, self.warmup):
            prepare(batch.inputs)()
        wait_for_others()
        for batch in islice(batches, self.timed):
            call = prepare(batch.inputs)
            start = time.perf_counter()
            call()
            times.append((batch.rows, time.perf_counter() - start))
        return times


def read_workload(batches: Iterator[Batch], loader: object, conf: BenchmarkConfig, log: Progress) -> Workload:
    limit = conf.iteration if conf.iteration > 0 else None
    kept: list[Batch] = []
    size = count = 0
    for batch in islice((batch for batch in batches if batch.rows), limit):
        if size >= _MOST_BYTES or count >= _MOST_BATCHES:
            count = max(min(filter(None, (limit, _length(loader))), default=count), count)
            log.note(f"To save memory, the first {len(kept)} batches are used for all {count} iterations.")
            break
        kept.append(batch)
        size, count = size + batch.bytes, count + 1
    if not kept:
        raise InputError("Expected rows from b_dataloader, found none. A generator can be read only once.")
    return Workload(kept, conf.warmup, count - conf.warmup if count > conf.warmup else count)


def _length(loader: object) -> int | None:
    try:
        return len(loader) if isinstance(loader, Sized) else None
    except (TypeError, ValueError, OverflowError):  # a loader over an endless data set
        return None
