"""The parent's side: one child process, which any number of threads may call at once."""

from __future__ import annotations

import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from featherweight.engine.backends.isolation import child
from featherweight.engine.core.errors import RuntimeCrash

# Not `multiprocessing`, which would import the user's script again. A signal to the whole group is for the parent.
_PROGRAM = f"""
import signal
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
from {child.__name__} import serve
serve()
"""
_started: weakref.WeakSet[Process] = weakref.WeakSet()


def child_environment() -> dict[str, str]:
    """A child must find the packages that this process found, and (with -P) nothing else in the working folder."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))}


class Process:
    def __init__(self) -> None:
        """Raises `OSError` if no child can be started, as in a frozen program."""
        if getattr(sys, "frozen", False) or not sys.executable:
            raise OSError("there is no Python to start")
        command, pipe = [sys.executable, "-P", "-c", _PROGRAM], subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=child_environment())
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        _started.add(self)
        self.numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._released: deque[int] = deque()
        self._writing, self._end = threading.Lock(), ""
        self._reader = threading.Thread(target=self._read, daemon=True)
        is_ready = False
        try:
            is_ready = any(line.endswith(child.READY) for line in self._replies)
        finally:  # after Ctrl-C too
            self._reader.start()
            if not is_ready:
                self.stop()
        if not is_ready:
            raise OSError(f"it ended with code {self._process.returncode}")

    @property
    def is_alive(self) -> bool:
        return not self._end and self._process.poll() is None

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._end:
            raise RuntimeCrash(self._end)
        number, reply = next(self.numbers), Future[Any]()
        self._waiting[number] = reply
        try:
            with self._writing:
                self._send_releases()
                self._send((number, function, arguments))
            self.release()
            if self._end:
                raise RuntimeCrash(self._end)
            result, error = reply.result()
        except BaseException:  # such as Ctrl-C: half a request may be on its way, and the rest is no longer wanted
            self.stop()
            raise
        if error:
            raise type(error)(*error.args)  # a new one, since this frame would tie the old one to the session
        return result

    def release(self, *sessions: int) -> None:
        """Never waits for the lock, since the garbage collector may call it in the thread that holds that."""
        self._released.extend(sessions)
        if self._released and self._writing.acquire(blocking=False):
            try:
                self._send_releases()
            finally:
                self._writing.release()

    def stop(self) -> None:
        self._process.kill()
        self._reader.join()

    def disown(self) -> None:
        """In a fork. Its copy of the pipe would keep the child waiting for requests after the parent is killed."""
        self._end = self._end or "The runtime belongs to the process that this one was forked from."
        with Path(os.devnull).open("r+b") as nothing:
            for pipe in (self._requests, self._replies):
                with suppress(ValueError):  # it is closed
                    # Not `close`, which waits for a lock that a thread of the parent may have held.
                    os.dup2(nothing.fileno(), pipe.fileno(), inheritable=False)

    def _send_releases(self) -> None:
        while self._released:
            self._send((self._released.popleft(), None, ()))

    def _send(self, request: object) -> None:
        if not self._end:
            with suppress(OSError, ValueError):  # it has died, which the reader is about to say
                pickle.dump(request, self._requests, pickle.HIGHEST_PROTOCOL)
                self._requests.flush()

    def _read(self) -> None:
        try:
            while True:
                number, *outcome = pickle.load(self._replies)
                self._waiting.pop(number).set_result(outcome)
                del outcome
        except (EOFError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(10)
        finally:
            self._process.kill()
            self._end = _in_words(self._process.wait())
            for pipe in (self._requests, self._replies):
                with suppress(OSError):
                    pipe.close()
            while self._waiting:
                self._waiting.popitem()[1].set_result((None, RuntimeCrash(self._end)))


def _disown_all() -> None:
    for process in list(_started):
        process.disown()
    _started.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)


def _in_words(code: int) -> str:
    name = next((x.name for x in signal.Signals if x.value == -code), f"exit code {code}")
    if name == "SIGKILL":
        return "The runtime was killed while it held the model (SIGKILL). It may have run out of memory."
    return f"The runtime crashed on the model ({name})."
