"""Compares a model's outputs with the original's on the probe rows."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from functools import cached_property, partial

import numpy as np

from featherweight.engine.core.executor import (
    IN_PROCESS,
    Batches,
    Executor,
    Runnable,
    Shard,
    Task,
    answer_each,
    run_session,
)
from featherweight.engine.core.roles import Artifact, Runtime
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.metrics import fidelity_db
from featherweight.engine.data.padding import blank_padding

_SHARES = 11  # prime, so that padded batches spread over them


class Prober:
    def __init__(
        self,
        runtime: Runtime,
        original: Artifact,
        batches: Sequence[Arrays],
        parts: dict[str, np.ndarray],
        executor: Executor = IN_PROCESS,
    ) -> None:
        self._runtime, self._original, self._parts, self._executor = runtime, original, parts, executor
        self._held, self._batches = batches, Batches.of(batches)

    def outputs(self, artifact: Artifact, batches: Sequence[Arrays]) -> list[Arrays]:
        """From one session on this machine."""
        outputs = list(IN_PROCESS.answers(Runnable(self._runtime, artifact.path), Batches.of(batches)))
        return list(map(blank_padding, outputs, batches))

    def fidelity(self, artifact: Artifact) -> float:
        """In dB. No other kind of CPU takes part, since a twentieth of a dB decides between methods."""
        return self._decibels(self._spread(artifact))

    def each(self, artifacts: Iterable[Artifact], batches: int) -> Generator[Callable[[], float], None, None]:
        """For each, a function that gives its fidelity on the first batches, or raises. Call it before the next."""
        work, shard = partial(answer_each, run_session), Shard(self._batches, 0, batches)
        tasks = (Task(work, Runnable(self._runtime, x.path), shard, any_cpu=True) for x in artifacts)
        with closing(self._executor.map(tasks)) as outcomes:
            for outcome in outcomes:
                yield partial(self._decibels, map(blank_padding, outcome.results, self._held))

    @cached_property
    def _reference(self) -> list[Arrays]:
        return self._spread(self._original)

    def _spread(self, artifact: Artifact) -> list[Arrays]:
        outputs = list(self._executor.answers(Runnable(self._runtime, artifact.path), self._batches, few=True))
        return list(map(blank_padding, outputs, self._held))

    def _decibels(self, found: Iterable[Arrays]) -> float:
        """Averaged over several shares of the rows, since the noise of a few rows can drown that of all others."""
        outputs = list(found)
        shares, reference = min(_SHARES, len(outputs)), self._reference[: len(outputs)]
        each = [fidelity_db(reference[start::shares], outputs[start::shares], self._parts) for start in range(shares)]
        return sum(each) / shares
