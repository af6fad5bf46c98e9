"""Starts a benchmark's instances, and sees that none outlives the call."""

from __future__ import annotations

import io
import os
import sys
import time
from contextlib import ExitStack, closing, redirect_stdout, suppress
from pathlib import Path

import psutil
from threadpoolctl import threadpool_limits

from featherweight.benchmark import parcels
from featherweight.benchmark.instance import POLL_SECONDS, Task
from featherweight.benchmark.process import CAN_BIND, MARK, Process
from featherweight.benchmark.results import InstanceResult
from featherweight.config import options
from featherweight.engine.core.errors import InputError, OrderError
from featherweight.quantization.log import Log


def run_instances(task: Task, cpus: list[list[int]], scratch: Path, log: Log) -> list[InstanceResult]:
    if MARK in os.environ:
        raise OrderError("benchmark.fit was called within an instance. Call it neither from b_func nor on import.")
    if not CAN_BIND:
        log.warn("This system cannot bind a process to cores, so only the number of threads is set.")
    try:
        parcels.send((task, vars(options)), scratch / "task")
        return _run_apart(task, cpus, scratch)
    except parcels.CopyError as error:
        problem = f"The model, its inputs or b_func cannot be copied to another process ({error})"
        if len(cpus) > 1:
            raise InputError(f"{problem}. Create such objects inside b_func, or use num_of_instance=1.") from error
    log.warn(f"{problem}, so the instance runs in this one.")
    if task.inter_threads and "torch" in sys.modules:
        log.no_effect("inter_num_of_threads", "PyTorch reads it only in a new process")
    return [_run_here(task, cpus[0])]


def _run_apart(task: Task, cpus: list[list[int]], scratch: Path) -> list[InstanceResult]:
    with ExitStack() as stack:
        processes = [stack.enter_context(closing(Process(task, number, scratch))) for number in range(len(cpus))]
        for process in processes:
            process.start(cpus)
        results: dict[int, InstanceResult] = {}
        while len(results) < len(processes):
            time.sleep(5 * POLL_SECONDS)
            for number, process in enumerate(processes):
                if number not in results and (result := process.poll()):
                    results[number] = result
        for process in processes:
            process.finish()
        return [results[number] for number in sorted(results)]


def _run_here(task: Task, cpus: list[int]) -> InstanceResult:
    with ExitStack() as stack:
        if CAN_BIND:
            stack.callback(_bind_threads, psutil.Process().cpu_affinity())
            _bind_threads(cpus)
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(task.intra_threads)
        stack.enter_context(threadpool_limits(task.intra_threads))
        printed = io.StringIO()
        stack.callback(lambda: print(printed.getvalue(), end=""))
        stack.enter_context(redirect_stdout(printed))
        return task.run(cpus, lambda: None).with_figures(printed.getvalue())


def _bind_threads(cpus: list[int]) -> None:
    """Linux binds each thread by itself."""
    for number in [thread.id for thread in psutil.Process().threads()] if psutil.LINUX else [os.getpid()]:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(number).cpu_affinity(cpus)
