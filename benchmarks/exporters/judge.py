"""Scores and times one model's files on its test split, with plain ONNX Runtime."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.race import machine
from benchmarks.race.builders.job import Arrays, read_rows
from benchmarks.race.cache import digest, key, model_digest
from benchmarks.race.fidelity import outputs, sqnr_db
from benchmarks.race.workload import Workload

FEWEST_ROUNDS = 3
TURN_SECONDS = 0.02


class Judge:
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.rows = read_rows(workload.split("test"), workload.model)
        self.original = _open(workload.model)

    @cached_property
    def random(self) -> bool:
        first, second = (outputs(self.original, self.rows[0]) for _ in range(2))
        return not all(np.array_equal(first[name], second[name]) for name in first)

    @cached_property
    def expected(self) -> list[Arrays]:
        return [outputs(self.original, row) for row in self.rows]

    def decibels(self, file: Path) -> float:
        session = _open(file)
        return sqnr_db(zip(self.expected, (outputs(session, row) for row in self.rows), strict=True))

    def speedups(self, files: Sequence[Path], seconds: float) -> tuple[list[float], int]:
        """Each file's median over the rounds, and their number. A round runs them all on one row."""
        sessions = [self.original, *map(_open, files)]
        for session in sessions:
            session.run(None, self.rows[0])
        rounds: list[dict[int, float]] = []
        end, random = time.perf_counter() + seconds, np.random.default_rng(0)
        while len(rounds) < FEWEST_ROUNDS or time.perf_counter() < end:
            row = self.rows[len(rounds) % len(self.rows)]
            # In a new order each time, as a session inherits the caches of the one before.
            rounds.append({index: _turn(sessions[index], row) for index in random.permutation(len(sessions))})
        medians = [statistics.median(times[0] / times[index] for times in rounds) for index in range(1, len(sessions))]
        return medians, len(rounds)

    def record(self, kind: str, files: Sequence[Path]) -> Path:
        """Where an answer about these files is kept. Integer kernels give other answers on another CPU."""
        digests = [model_digest(file) for file in (self.workload.model, *files)]
        made_from = key(digests, digest(self.workload.split("test")), machine.cpu(), onnxruntime.__version__)
        return self.workload.work / kind / f"{made_from}.json"


def _open(file: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])


def _turn(session: onnxruntime.InferenceSession, row: Arrays) -> float:
    """The quickest of the runs that fit in a turn."""
    times: list[float] = []
    end = time.perf_counter() + TURN_SECONDS
    while (begin := time.perf_counter()) < end or not times:
        session.run(None, row)
        times.append(time.perf_counter() - begin)
    return min(times)
