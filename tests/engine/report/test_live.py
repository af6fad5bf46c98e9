import io
import re

import pytest
from rich.console import Console

from featherweight.engine.report.live import LiveProgress
from tests.engine.report.samples import HOSTILE, HOSTILE_SHOWN

SHOW_CURSOR = "\x1b[?25h"


class Screen:
    """A console whose clock the test moves."""

    def __init__(self, terminal, width=80):
        self.now = 0.0
        self.file = io.StringIO()
        console = Console(
            file=self.file, width=width, force_terminal=terminal, get_time=lambda: self.now, _environ={"TERM": "xterm"}
        )
        self.progress = LiveProgress(console)

    @property
    def text(self):
        return re.sub(r"\x1b\[[?\d;]*[a-zA-Z]", "", self.file.getvalue())


def test_bars_nest_and_show_time_left_or_time_spent():
    screen = Screen(terminal=True)
    with screen.progress.task("Searching"), screen.progress.task("Scoring", 10) as advance:
        for _ in range(2):
            screen.now += 5
            advance(1)
        screen.progress.note("kept")
        with screen.progress.task("Redrawing"):
            pass
    assert re.search(r"Searching +10 s so far", screen.text)
    assert re.search(r"  Scoring .* 20%, 40 s left", screen.text)
    assert "kept\n" in screen.text


def test_an_interrupt_gives_the_cursor_back_and_later_tasks_still_draw():
    screen = Screen(terminal=True)
    with pytest.raises(KeyboardInterrupt), screen.progress.task("First", 3) as advance:
        raise KeyboardInterrupt
    advance(1)
    assert screen.file.getvalue().count(SHOW_CURSOR) == 1
    assert list(screen.progress.track("ab", "Second", 2)) == ["a", "b"]
    assert "Second" in screen.text
    assert screen.file.getvalue().count(SHOW_CURSOR) == 2


def test_a_log_gets_few_lines():
    screen = Screen(terminal=False)
    with screen.progress.task("Searching", 100) as advance:
        for _ in range(100):
            list(screen.progress.track(range(10), "Scoring", 10))
            screen.now += 0.5
            advance(1)
    for _ in range(5):
        list(screen.progress.track([], "Timing", 0))
    assert screen.file.getvalue().splitlines() == [
        "Searching...",
        "Searching: 40%, 30 s left",
        "Searching: 80%, 10 s left",
        "Timing...",
    ]


@pytest.mark.parametrize("terminal", [True, False])
def test_names_stay_text(terminal):
    screen = Screen(terminal, width=200)
    with screen.progress.task(f"task {HOSTILE}", 1):
        screen.progress.note(f"note {HOSTILE}")
    assert f"task {HOSTILE_SHOWN}" in screen.text
    assert f"note {HOSTILE_SHOWN}" in screen.text
