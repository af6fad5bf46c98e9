"""What one instance of a benchmark does, and the program of its process."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from featherweight.benchmark import parcels
from featherweight.benchmark.results import InstanceResult
from featherweight.benchmark.workload import Subject, Workload
from featherweight.config import options
from featherweight.engine.core.files import remove_orphaned_scratch
from featherweight.utils import logger
from featherweight.utils.state import GLOBAL_STATE, MODE

POLL_SECONDS = 0.01


@dataclass(frozen=True)
class Task:
    subject: Subject
    work: Workload | Callable[[Any], object]
    intra_threads: int
    inter_threads: int | None

    def run(self, cpus: list[int], wait_for_others: Callable[[], object]) -> InstanceResult:
        before, GLOBAL_STATE.STATE = GLOBAL_STATE.STATE, MODE.BENCHMARK
        try:
            if isinstance(self.work, Workload):
                with self.subject.running(self.intra_threads, self.inter_threads) as prepare:
                    return InstanceResult.of_batches(cpus, self.work.measure(prepare, wait_for_others))
            model = self.subject.native
            wait_for_others()
            start = time.perf_counter()
            returned = self.work(model)
            return InstanceResult(cpus, time.perf_counter() - start, returned=returned)
        finally:
            GLOBAL_STATE.STATE = before


@dataclass(frozen=True)
class Failure:
    error: BaseException | None
    """None if it cannot be sent."""
    traceback: str


def main(folder: str, number: int, cpus: list[list[int]]) -> None:
    """Reads `task` in the folder, and writes `outcome-<number>` there."""
    scratch = Path(folder)
    threading.Thread(target=_end_with_parent, args=(scratch, os.dup(0)), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait_for_others() -> None:
        (scratch / f"ready-{number}").touch()
        while not all((scratch / f"ready-{other}").exists() for other in range(len(cpus))):
            time.sleep(POLL_SECONDS)

    outcome: InstanceResult | Failure
    try:
        task, settings = parcels.receive(scratch / "task")
        vars(options).update(settings)
        options.reseed()
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(task.intra_threads)
            if task.inter_threads:
                torch.set_num_interop_threads(task.inter_threads)
        outcome = task.run(cpus[number], wait_for_others)
    except Exception as error:
        outcome = Failure(error, traceback.format_exc())
    _answer(outcome, scratch / f"outcome-{number}")
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    (scratch / f"done-{number}").touch()


def _answer(outcome: InstanceResult | Failure, path: Path) -> None:
    try:
        parcels.send(outcome, path)
        parcels.receive(path)  # an exception with a constructor of its own fails only here
    except parcels.CopyError as error:
        if isinstance(outcome, Failure):
            parcels.send(replace(outcome, error=None), path)
        else:
            logger.warning(f"What b_func returned cannot be sent back: {error}")
            parcels.send(replace(outcome, returned=None), path)


def _end_with_parent(scratch: Path, pipe: int) -> None:
    """The pipe closes when the parent ends, even if it is killed."""
    os.read(pipe, 1)
    remove_orphaned_scratch(scratch)
    if hasattr(os, "killpg"):
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)
