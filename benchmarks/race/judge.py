"""Asks the referee for scores, sizes and timings, and remembers its answers."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.race import machine
from benchmarks.race.cache import digest, key, model_digest, read_json, write_json
from benchmarks.race.results import OPENVINO, Entry, Score
from benchmarks.race.workload import Workload

STEP = 100  # rows between two looks at a score, and so the fewest that are scored


def load_referee(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("referee", path)
    if spec is None or spec.loader is None:
        raise SystemExit(f"The referee must be a Python file, not {path}.")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)  # dataclasses look their module up
    spec.loader.exec_module(module)
    return module


class Judge:
    def __init__(self, workload: Workload, referee: ModuleType) -> None:
        self.workload, self.referee = workload, referee
        self.data = dict(np.load(workload.split("test")))
        self.rows = len(self.data["label"])
        self.original = Entry("Float", path=str(workload.model))

    def open(self, entry: Entry, threads: int = 1) -> Any:
        opener = self.referee.OpenVinoSession if entry.runtime == OPENVINO else self.referee.open_session
        return opener(entry.file, threads)

    def record(self, kind: str, entries: Sequence[Entry]) -> Path:
        """Where an answer about these files is kept. Integer kernels give other answers on another CPU."""
        files = [(model_digest(entry.file), entry.runtime, machine.version(entry.runtime)) for entry in entries]
        return self.workload.work / kind / f"{key(files, digest(self.workload.split('test')), machine.cpu())}.json"

    def score(self, entry: Entry, enough: Callable[[Score], bool] = lambda _: False) -> Score:
        """Goes on from the rows already scored, in order, until the score so far is `enough` or the split ends."""
        record = self.record("predictions", [entry])
        answers: list[int] = read_json(record) or []
        expected = answers if entry is self.original else self._original_answers()
        # An OpenVINO session cannot be shared by threads, so it brings its own.
        workers, threads = (1, machine.cores()) if entry.runtime == OPENVINO else (machine.cores(), 1)
        session = None
        with ThreadPoolExecutor(workers) as pool:
            while len(answers) < self.rows and not (answers and enough(self._compare(answers, expected))):
                session = session or self.open(entry, threads)
                rows = range(len(answers), min(len(answers) + STEP, self.rows))
                answers += pool.map(self._answer, [session] * len(rows), rows)
                write_json(record, answers)
        return self._compare(answers, expected)

    def weigh(self, entry: Entry) -> None:
        record = self.record("sizes", [entry])
        if not record.exists():
            kernels = None if entry.runtime == OPENVINO else self.referee.count_kernels(entry.file)
            write_json(record, [self.referee.megabytes(entry.file), kernels])
        entry.megabytes, entry.kernels = read_json(record)

    def speedups(self, sessions: list[Any], rounds: int) -> list[float]:
        return self.referee.speedups(sessions, self.data, 1, rounds)

    def _original_answers(self) -> list[int]:
        self.score(self.original)
        return read_json(self.record("predictions", [self.original]))

    def _answer(self, session: Any, row: int) -> int:
        outputs = self.referee.predict(session, {name: array[row : row + 1] for name, array in self.data.items()}, 1)
        return outputs[0].argmax(-1).item()

    def _compare(self, answers: list[int], expected: list[int]) -> Score:
        labels = self.data["label"][: len(answers)]
        right, was_right = labels == answers, labels == expected[: len(answers)]
        return Score(len(answers), int(right.sum()), int((was_right & ~right).sum()), int((right & ~was_right).sum()))
