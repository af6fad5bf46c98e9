"""Ends a search when its time is up."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from featherweight.engine.core.progress import Advance, Progress


class SearchOver(Exception):
    """The time or the trials allowed are used up."""


class Clock(Progress):
    """All long work reports its progress, so that is where the time is checked."""

    def __init__(self, shown: Progress) -> None:
        self._shown, self.deadline = shown, math.inf

    @contextmanager
    def limited(self, started: float, seconds: float | None) -> Iterator[None]:
        """`started` is on the clock of `time.monotonic`."""
        self.deadline = started + (seconds or math.inf)
        try:
            yield
        finally:
            self.deadline = math.inf

    @contextmanager
    def task(self, description: str, total: int | None = None) -> Iterator[Advance]:
        with self._shown.task(description, total) as advance:

            def checked(units: int) -> None:
                advance(units)
                if time.monotonic() > self.deadline:
                    raise SearchOver("the time limit was reached")

            yield checked

    def note(self, message: str) -> None:
        self._shown.note(message)
