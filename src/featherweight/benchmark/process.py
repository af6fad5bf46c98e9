"""An instance's process, as its parent sees it."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import TextIO

import psutil

from featherweight.benchmark import parcels
from featherweight.benchmark.instance import Failure, Task
from featherweight.benchmark.results import InstanceResult, printed_figures
from featherweight.engine.core.errors import RuntimeFailure

# It imports nothing that starts a thread until it has its orders, which come once it is bound to its CPUs.
# Forking would copy anything, but it hangs OpenMP and leaves MXNet with one thread.
_PROGRAM = """
import importlib, json, sys
sys.path[:], sys.argv[:], modules, arguments = json.loads(sys.stdin.readline())
*_, instance = map(importlib.import_module, modules)
instance.main(*arguments)
"""
MARK = "FEATHERWEIGHT_BENCHMARK_INSTANCE"
CAN_BIND = hasattr(psutil.Process, "cpu_affinity")
_SECONDS_TO_EXIT = 10
# The limits that glibc reaches by itself in a long-running process. Below them, each batch gives its buffers back to
# the system and faults them in again, which can double a small model's time.
_SETTLED_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(64 * 2**20)}


class Process:
    def __init__(self, task: Task, number: int, scratch: Path) -> None:
        self._number, self._scratch, self._printed = number, scratch, ""
        threads = {f"{library}_NUM_THREADS": str(task.intra_threads) for library in ("OMP", "MKL", "OPENBLAS")}
        if task.inter_threads:
            threads["MXNET_CPU_WORKER_NTHREADS"] = str(task.inter_threads)
        environment = {
            **_SETTLED_HEAP,
            **os.environ,
            **threads,
            "PYTHONIOENCODING": "utf-8:backslashreplace",
            MARK: str(number),
        }
        for name in ("GOMP_CPU_AFFINITY", "OMP_PLACES"):  # they would send every instance to the same CPUs
            environment.pop(name, None)
        out, err = paths = [scratch / f"{name}-{number}" for name in ("stdout", "stderr")]
        with out.open("ab") as stdout, err.open("ab") as stderr:
            self._output = [path.open(encoding="utf-8", errors="replace", newline="") for path in paths]
            self._popen = subprocess.Popen(
                [sys.executable, "-Pu", "-c", _PROGRAM],
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                env=environment,
                bufsize=0,
                start_new_session=True,  # a group of its own, so that its children can be ended with it
            )

    def start(self, cpus: list[list[int]]) -> None:
        if CAN_BIND:
            psutil.Process(self._popen.pid).cpu_affinity(cpus[self._number])
        modules = [*sys.modules.keys() & {"featherweight.alias"}, Task.__module__]
        orders = sys.path, sys.argv, modules, (self._scratch, self._number, cpus)
        assert self._popen.stdin
        self._popen.stdin.write(f"{json.dumps(orders, default=str)}\n".encode())

    def poll(self) -> InstanceResult | None:
        """Its result, once it has one. Its error is raised here."""
        code, done = self._popen.poll(), (self._scratch / f"done-{self._number}").exists()
        self._relay(to_the_end=done or code is not None)
        if not done and code is not None:
            how = f"exit code {code}" if code >= 0 else f"signal {-code} ({signal.strsignal(-code)})"
            raise RuntimeFailure(f"Instance {self._number} of the benchmark ended with {how}, before it had a result.")
        if not done:
            return None
        outcome = parcels.receive(self._scratch / f"outcome-{self._number}")
        if isinstance(outcome, Failure):
            where = RuntimeFailure(f"Instance {self._number} of the benchmark failed:\n{outcome.traceback}")
            raise outcome.error or where from (where if outcome.error else None)
        return outcome.with_figures(self._printed)

    def finish(self) -> None:
        """Lets it close its files and run its exit handlers."""
        with suppress(subprocess.TimeoutExpired):
            self._popen.wait(_SECONDS_TO_EXIT)

    def close(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, signal.SIGKILL) if hasattr(os, "killpg") else self._popen.kill()
        self._popen.wait()
        self._relay(to_the_end=True)
        for file in filter(None, (self._popen.stdin, *self._output)):
            file.close()

    def _relay(self, *, to_the_end: bool) -> None:
        """Through Python's own streams, which a notebook shows. Whole lines, so that instances do not mix theirs."""
        for file, stream in zip(self._output, (sys.stdout, sys.stderr), strict=True):
            while line := _next_line(file, to_the_end):
                print(line, end="", file=stream, flush=True)
                self._printed += line if printed_figures(line) else ""


def _next_line(file: TextIO, to_the_end: bool) -> str:
    start, line = file.tell(), file.readline()
    if to_the_end or line.endswith(("\n", "\r")):
        return line
    file.seek(start)
    return ""
