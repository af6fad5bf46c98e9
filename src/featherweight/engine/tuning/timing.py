"""Times models in turn on the same batches, so that a busy machine slows them all alike."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from featherweight.engine.core.roles import Session
from featherweight.engine.core.signature import Arrays

# Timings of one model differ by about this much from one race to the next.
TIMING_NOISE = 1.03
_FEWEST_ROUNDS, _MOST_ROUNDS = 7, 300
_REPEATS = 2
_EXTRA_TIME, _PRECISE = 5, 0.005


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
    started = time.perf_counter()
    while len(rounds) < _FEWEST_ROUNDS or _needs_more(rounds, (time.perf_counter() - started) / seconds):
        batch, times = batches[len(rounds) % len(batches)], np.empty((len(sessions), _REPEATS))
        for index in np.roll(np.arange(len(sessions)), len(rounds)).tolist():  # no model always goes first
            times[index] = [_milliseconds(sessions[index], batch) for _ in range(_REPEATS)]
        rounds.append(times)
    runs = np.stack(rounds, axis=1)
    best = runs.min(axis=2)  # the first run of a turn finds the caches full of another model
    usual = np.ones(runs.shape[1:], bool)
    usual[_new_shapes(batches[: len(rounds)]), 0] = False  # a runtime may generate code for each, once
    return [
        Timing(float(np.median(own)), float(np.percentile(every[usual], 95)), float(np.median(best[0] / own)))
        for own, every in zip(best, runs, strict=True)
    ]


def _new_shapes(batches: Sequence[Arrays]) -> list[int]:
    shapes = [[np.shape(array) for array in batch.values()] for batch in batches]
    return [index for index in range(1, len(shapes)) if shapes[index] not in shapes[:index]]


def _needs_more(rounds: list[np.ndarray], time_used: float) -> bool:
    """A close race on a noisy machine gets extra time."""
    if len(rounds) >= _MOST_ROUNDS or time_used >= _EXTRA_TIME:
        return False
    if time_used < 1:
        return True
    best = np.log(np.stack(rounds, axis=1).min(axis=2))
    low, middle, high = np.percentile(best[0] - best, [25, 50, 75], axis=1)
    error = (high - low) / np.sqrt(len(rounds))  # about the standard error of a median
    return bool(np.any((error > _PRECISE) & (np.abs(middle) < 4 * error)))


def _milliseconds(session: Session, batch: Arrays) -> float:
    # Turning outputs into arrays is no part of a model's time, and can be a third of a small one's.
    run, start = getattr(session, "run_bare", session.run), time.perf_counter()
    run(batch)
    return 1000 * (time.perf_counter() - start)
