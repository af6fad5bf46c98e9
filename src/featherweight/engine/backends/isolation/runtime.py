"""The `Runtime` role, filled by a child process. A model's weights are loaded there alone."""

from __future__ import annotations

import atexit
import os
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from featherweight.engine.backends.isolation import child
from featherweight.engine.backends.isolation.process import Process
from featherweight.engine.core.roles import Kernel, Runtime
from featherweight.engine.core.signature import Arrays

Result = TypeVar("Result")

# A child takes most of a second to start, so it is kept for the next job.
_idle: list[Process] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


@atexit.register
def _stop_idle() -> None:
    while _idle:
        _idle.pop().stop()


class Worker:
    """A child for one job, which is replaced whenever it dies."""

    def __init__(self) -> None:
        self._process: Process | None = None

    @property
    def process(self) -> Process:
        while self._process is None or not self._process.is_alive:
            try:
                self._process = _idle.pop()
            except IndexError:
                self._process = Process()
        return self._process

    def isolate(self, runtime: Runtime, *arguments: Any) -> Runtime:
        """`arguments` make another like it. Where no child can be started, this is the runtime itself."""
        with suppress(OSError):
            if self.process:
                return IsolatedRuntime(self, (type(runtime), arguments))
        return runtime

    def close(self) -> None:
        if self._process and self._process.is_alive:
            _idle.append(self._process)
        self._process = None


class IsolatedSession:
    def __init__(self, process: Process, maker: child.Maker, path: Path, threads: int) -> None:
        self._process, self._number = process, next(process.numbers)
        process.call(child.open_session, maker, self._number, path.absolute(), threads)
        weakref.finalize(self, process.release, self._number).atexit = False

    def run(self, inputs: Arrays) -> Arrays:
        return self._process.call(child.run, self._number, inputs)


class IsolatedRuntime:
    def __init__(self, worker: Worker, maker: child.Maker) -> None:
        self.worker, self.maker = worker, maker

    def open(self, path: Path, threads: int = 1) -> IsolatedSession:
        return IsolatedSession(self.worker.process, self.maker, path, threads)

    def kernels(self, path: Path, batches: Sequence[Arrays], threads: int = 1) -> list[Kernel]:
        return self.worker.process.call(child.kernels, self.maker, path.absolute(), batches, threads)


def with_sessions(
    runtime: Runtime, paths: Sequence[Path], threads: int, function: Callable[..., Result], *arguments: Any
) -> Result:
    """Calls `function(sessions, *arguments)` in the process that has the sessions, so that no pipe is timed."""
    if not isinstance(runtime, IsolatedRuntime):
        return function(child.open_all(runtime, paths, threads), *arguments)
    paths, sent = [path.absolute() for path in paths], cloudpickle.dumps(function)
    return runtime.worker.process.call(child.with_sessions, runtime.maker, paths, threads, sent, *arguments)
