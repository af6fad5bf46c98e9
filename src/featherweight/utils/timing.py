"""Limits and logs the time that code takes."""

from __future__ import annotations

import _thread
import functools
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

from featherweight.config import checks
from featherweight.utils import logger

Function = Callable[..., Any]


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raises KeyboardInterrupt in the main thread if the block takes longer. 0 sets no limit."""
    if seconds == float("inf") or not checks.number(0)("seconds", seconds):
        yield
        return
    expired, previous = threading.Event(), signal.getsignal(signal.SIGINT)

    def expire() -> None:
        expired.set()
        if hasattr(signal, "pthread_kill") and callable(signal.getsignal(signal.SIGINT)):
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)  # this also ends a sleep
        else:
            _thread.interrupt_main()

    def on_signal(number: int, frame: FrameType | None) -> None:
        if expired.is_set() or previous == signal.SIG_DFL:
            raise KeyboardInterrupt
        if callable(previous):
            previous(number, frame)

    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), expire)
    timer.daemon = True
    with ExitStack() as stack:
        # A handler of our own, since a background job starts with SIGINT ignored.
        if threading.current_thread() is threading.main_thread() and previous is not None:
            stack.callback(signal.signal, signal.SIGINT, previous)
            signal.signal(signal.SIGINT, on_signal)
        timer.start()
        stack.callback(timer.join)
        stack.callback(timer.cancel)
        yield


def dump_elapsed_time(customized_msg: str = "") -> Callable[[Function], Function]:
    """A decorator that logs each call's time, under the message or else the function's name."""
    if callable(customized_msg):
        raise checks.ArgumentError("dump_elapsed_time makes a decorator. Write @dump_elapsed_time(), with brackets.")

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def timed(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            result = function(*args, **kwargs)
            elapsed = round((time.perf_counter() - start) * 1000, 2)
            logger.info(f"{customized_msg or getattr(function, '__qualname__', function)} elapsed time: {elapsed} ms")
            return result

        return timed

    return decorate
