"""Times models in turn on the same batches, so that a busy machine slows them all alike."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from featherweight.engine.core.roles import Session
from featherweight.engine.core.signature import Arrays

_FEWEST_ROUNDS, _MOST_ROUNDS = 7, 300
_REPEATS = 2


@dataclass(frozen=True)
class Timing:
    latency_ms: float
    p95_ms: float
    speedup: float
    """Over the first model of the race: the median of each round's ratio."""


def race(sessions: Sequence[Session], batches: Sequence[Arrays], seconds: float) -> list[Timing]:
    for session in sessions:
        session.run(batches[0])
    rounds: list[np.ndarray] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < _FEWEST_ROUNDS or (len(rounds) < _MOST_ROUNDS and time.perf_counter() < deadline):
        batch, times = batches[len(rounds) % len(batches)], np.empty((len(sessions), _REPEATS))
        for index in np.roll(np.arange(len(sessions)), len(rounds)).tolist():  # no model always goes first
            times[index] = [_milliseconds(sessions[index], batch) for _ in range(_REPEATS)]
        rounds.append(times)
    runs = np.stack(rounds, axis=1)
    best = runs.min(axis=2)  # the first run of a turn finds the caches full of another model
    return [
        Timing(float(np.median(own)), float(np.percentile(every, 95)), float(np.median(best[0] / own)))
        for own, every in zip(best, runs, strict=True)
    ]


def _milliseconds(session: Session, batch: Arrays) -> float:
    start = time.perf_counter()
    session.run(batch)
    return 1000 * (time.perf_counter() - start)
