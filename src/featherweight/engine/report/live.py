"""Progress as it happens: bars on a terminal, a few plain lines in a log."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console, RenderableType
from rich.table import Column
from rich.text import Text

from featherweight.engine.core.progress import Advance, Progress
from featherweight.engine.report.formatting import duration
from featherweight.engine.report.text import literal

QUIET_SECONDS = 20.0
"""A log hears how far the work is at most this often."""

# Drawing shares the CPU with the runs that are being timed.
_FRAMES_PER_SECOND = 4
_WIDTH_BESIDE_LABEL = 42


class LiveProgress(Progress):
    """Tasks may nest. Bars vanish when their task ends; notes stay."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._display = _Bars(console) if console.is_terminal and console.is_interactive else _Lines(console)

    @contextmanager
    def task(self, description: str, total: int | None = None) -> Iterator[Advance]:
        with self._display.task(description, total) as advance:
            yield advance

    def note(self, message: str) -> None:
        self._console.print(literal(self._console, message), soft_wrap=not self._console.is_terminal)


class _Bars:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._lock = threading.RLock()
        self._bars: bars.Progress | None = None

    @contextmanager
    def task(self, description: str, total: int | None) -> Iterator[Advance]:
        with self._lock:
            shown = self._bars = self._bars or self._create()
            label = literal(self._console, "  " * len(shown.tasks) + description)
            task = shown.add_task("", total=total, label=label)
        try:
            shown.start()
            yield lambda units: self._advance(shown, task, units)
        finally:
            with self._lock:
                shown.remove_task(task)
                if not shown.tasks:
                    self._bars = None
                    shown.stop()

    def _advance(self, shown: bars.Progress, task: bars.TaskID, units: int) -> None:
        with self._lock:
            # After Ctrl-C, a worker may still count units of a task that has ended.
            if task in shown.task_ids:
                shown.advance(task, units)

    def _create(self) -> bars.Progress:
        room = max(10, self._console.width - _WIDTH_BESIDE_LABEL)
        return bars.Progress(
            bars.SpinnerColumn("line" if self._console.options.ascii_only else "dots", style="cyan"),
            _Label(Column(no_wrap=True, max_width=room, overflow="crop")),
            _Bar(),
            _Clock(Column(no_wrap=True, overflow="crop")),
            console=self._console,
            transient=True,
            refresh_per_second=_FRAMES_PER_SECOND,
            speed_estimate_period=600,  # One unit may be a whole trial.
            redirect_stdout=False,  # Standard output may be a pipe that expects JSON.
        )


class _Label(bars.ProgressColumn):
    def render(self, task: bars.Task) -> RenderableType:
        return task.fields["label"]


class _Bar(bars.ProgressColumn):
    _bar = bars.BarColumn(bar_width=14, complete_style="cyan")

    def render(self, task: bars.Task) -> RenderableType:
        return self._bar.render(task) if task.total else Text()


class _Clock(bars.ProgressColumn):
    def render(self, task: bars.Task) -> RenderableType:
        return Text(_position(int(task.completed), task.total, task.elapsed or 0, task.time_remaining), style="dim")


class _Lines:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._lock = threading.Lock()
        self._open = 0
        self._announced: set[str] = set()
        self._last_line = console.get_time()

    @contextmanager
    def task(self, description: str, total: int | None) -> Iterator[Advance]:
        started, done = self._console.get_time(), 0

        def advance(units: int) -> None:
            nonlocal done
            with self._lock:
                done += units
                now = self._console.get_time()
                if now - max(self._last_line, started) >= QUIET_SECONDS and done != total:
                    left = (now - started) * (total - done) / done if total and done else None
                    self._print(f"{description}: {_position(done, total, now - started, left)}")

        with self._lock:
            # Inner and repeated steps come by the hundred, so they show only when they are slow.
            if not self._open and description not in self._announced:
                self._announced.add(description)
                self._print(f"{description}...")
            self._open += 1
        try:
            yield advance
        finally:
            with self._lock:
                self._open -= 1

    def _print(self, line: str) -> None:
        self._last_line = self._console.get_time()
        self._console.print(literal(self._console, line), soft_wrap=True)


def _position(done: int, total: float | None, elapsed: float, left: float | None) -> str:
    time = f"{duration(left)} left" if left is not None and left > 0 else f"{duration(elapsed)} so far"
    return f"{min(done / total, 1):.0%}, {time}" if total else time
