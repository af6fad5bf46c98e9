"""What one run keeps on one worker: the pieces that it was sent, and a child process that runs the models."""

from __future__ import annotations

import pickle
import threading
import weakref
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from featherweight.engine.backends.isolation.process import Process
from featherweight.engine.core.files import Scratch

PIECES = "pieces"


class Site:
    """The value of a Dask future. So it is dropped, and clears up, even when the user's process is killed.

    Only bytes and strings pass through the scheduler, which therefore needs no featherweight.
    """

    def __init__(self) -> None:
        self._held = ExitStack()
        self._process: Process | None = None
        self._writing, self._running = threading.Lock(), threading.Lock()
        self._release = weakref.finalize(self, self._held.close)

    def __call__(self, method: str, cargo: bytes = b"", *after: None) -> Any:
        """`after` are the results of the calls that must come first."""
        return {"keep": self._keep, "run": self._run, "close": lambda _: self._release()}[method](cargo)

    def __reduce__(self) -> tuple[type[Site], tuple[()]]:
        """Dask may spill it, or move it off a worker that retires. The copy is empty, and is sent its pieces again."""
        return Site, ()

    @cached_property
    def _folder(self) -> Path:
        folder = self._held.enter_context(closing(Scratch())).path
        (folder / PIECES).mkdir()
        return folder

    def _keep(self, cargo: bytes) -> None:
        with self._writing:
            for key, piece in pickle.loads(cargo).items() if self._release.alive else ():
                if not (path := self._folder / PIECES / key).exists():
                    path.with_suffix(".partial").write_bytes(piece)
                    path.with_suffix(".partial").replace(path)

    def _run(self, order: bytes) -> bytes | str:
        """The pickled results, or what went wrong. One order runs at a time, on all of the worker's threads."""
        with self._running:
            try:
                with self._writing:
                    if not self._release.alive:
                        return "The run is over."
                    folder = self._folder
                    if self._process is None or not self._process.is_alive:
                        self._process = Process()
                        self._held.callback(self._process.stop)
                return self._process.call(_in_child, folder, order)
            except Exception as error:
                return str(error).strip().rpartition("\n")[2] or type(error).__name__


def _in_child(folder: Path, order: bytes) -> bytes:
    """Imported there alone, so that no runtime is loaded in Dask's own process."""
    return resolve_name("featherweight.engine.backends.dask.errands:carry_out")(folder, pickle.loads(order))
