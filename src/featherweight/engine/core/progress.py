"""How long work tells the user where it is."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
Advance = Callable[[int], None]
"""Counts finished units."""


class Progress:
    """Shows nothing; a subclass draws."""

    @contextmanager
    def task(self, description: str, total: int | None = None) -> Iterator[Advance]:
        """A step of `total` units (None: unknown)."""
        yield lambda units: None

    def note(self, message: str) -> None:
        """A line worth keeping on the screen."""

    def track(self, items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
        with self.task(description, total) as advance:
            for item in items:
                yield item
                advance(1)
