"""The child's side: it holds the sessions, and calls what the parent sends it."""

from __future__ import annotations

import ctypes
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

from featherweight.engine.core.errors import FeatherweightError
from featherweight.engine.core.parallel import usable_cores
from featherweight.engine.core.roles import Kernel, Runtime, Session
from featherweight.engine.core.signature import Arrays

Maker = tuple[Callable[..., Runtime], tuple[Any, ...]]
"""A runtime's class and its arguments."""
READY = b"featherweight is ready\n"

_sessions: dict[int, Session] = {}
# OpenVINO gives the thread that opened a session a second copy of the model, so that thread runs nothing.
_opener = ThreadPoolExecutor(1)


def open_session(maker: Maker, number: int, path: Path, threads: int) -> None:
    _sessions[number] = _opener.submit(_runtime(maker).open, path, threads).result()


def run(number: int, inputs: Arrays) -> Arrays:
    return _sessions[number].run(inputs)


def kernels(maker: Maker, path: Path, batches: Sequence[Arrays], threads: int) -> list[Kernel]:
    return _runtime(maker).kernels(path, batches, threads)


def with_sessions(maker: Maker, paths: Sequence[Path], threads: int, function: bytes, *arguments: Any) -> Any:
    return pickle.loads(function)(open_all(_runtime(maker), paths, threads), *arguments)


def open_all(runtime: Runtime, paths: Sequence[Path], threads: int) -> list[Session]:
    """The first, which is the original, is opened last: a candidate can take twice its memory while it loads."""
    return [runtime.open(path, threads) for path in reversed(paths)][::-1]


def serve() -> None:
    """Requests come on standard input. The child ends when that closes, as it does when the parent is killed."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a custom operator may print
    try:
        replies.write(READY)
        replies.flush()
    except OSError:  # the parent was stopped while this was starting
        os._exit(0)
    ends = requests, threading.Lock(), replies, threading.Lock()
    # One more thread than there can be calls, so that one is always left to see the input close.
    for _ in range(usable_cores()):
        threading.Thread(target=_take_turns, args=ends).start()
    _take_turns(*ends)


def _take_turns(requests: IO[bytes], reading: threading.Lock, replies: IO[bytes], writing: threading.Lock) -> None:
    try:
        while True:
            with reading:
                number, function, arguments = pickle.load(requests)
                if function is None:  # here, so that a session is gone before the next is opened
                    _sessions.pop(number, None)
                    _give_back_memory()
                    continue
            reply = number, *_outcome(function, arguments)
            del arguments
            _give_back_memory()
            with writing:
                pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
                replies.flush()
            del reply
    except (EOFError, pickle.UnpicklingError, OSError):
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def _outcome(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, Exception | None]:
    try:
        return function(*arguments), None
    except (FeatherweightError, OSError, MemoryError) as error:
        return None, type(error)(*error.args)  # without its traceback, which holds on to sessions
    except Exception:
        return None, RuntimeError(traceback.format_exc())


@cache
def _runtime(maker: Maker) -> Runtime:
    return maker[0](*maker[1])


def _give_back_memory() -> None:
    """glibc would keep what a large session freed, while the parent needs it."""
    if sys.platform == "linux" and not _sessions:
        with suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)
