"""Interleaved timings of PyTorch code."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence

WARM_UP = 2


def interleave(jobs: Sequence[Callable[[], object]], rounds: int) -> list[list[float]]:
    """Each job's seconds in each round. The order rotates, so that no job always goes first."""
    seconds: list[list[float]] = [[] for _ in jobs]
    for turn in range(WARM_UP + rounds):
        for place in range(len(jobs)):
            index = (turn + place) % len(jobs)
            start = time.perf_counter()
            jobs[index]()
            seconds[index].append(time.perf_counter() - start)
    return [own[WARM_UP:] for own in seconds]


def ratio(above: Sequence[float], below: Sequence[float]) -> str:
    """The median of the rounds' ratios, with the lowest and the highest."""
    ratios = [a / b for a, b in zip(above, below, strict=True)]
    return f"{statistics.median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"


def milliseconds(seconds: Sequence[float]) -> str:
    return f"{1e3 * statistics.median(seconds):,.1f}"
