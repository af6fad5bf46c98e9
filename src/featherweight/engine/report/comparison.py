"""What `compare` finds, as data and as a table. Its JSON is `Standings`, field for field."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import Console

from featherweight.engine.report import formatting as fmt
from featherweight.engine.report import summary, tables
from featherweight.engine.report.schema import Environment
from featherweight.engine.tuning.verdict import Baseline

STANDINGS_VERSION = 1


@dataclass(frozen=True)
class Standing:
    model: str
    score: float
    interval: tuple[float, float] | None
    within_budget: bool
    rows: int
    stopped_early: bool
    """If so, it could no longer meet the budget, and its score is an estimate from `rows` rows."""
    rows_needed: int | None
    """Set if the interval crosses the limit: about how many rows would settle it."""
    latency_ms: float
    p95_ms: float
    speedup: float
    bytes: int
    integer_kernels: int
    float_kernels: int


@dataclass(frozen=True)
class Standings:
    environment: Environment
    budget: Baseline
    original: Standing
    others: list[Standing]
    notes: list[str]
    version: int = STANDINGS_VERSION


def print_standings(standings: Standings, console: Console) -> None:
    """A column for each model, since there are few of them and their paths are long."""
    metric, original, others = standings.budget.metric, standings.original, standings.others
    titles = ["Original", *(f"Model {number}" for number in range(1, len(others) + 1))]
    models = [original, *others]
    rows = [
        (fmt.metric_title(metric), *("~" * x.stopped_early + fmt.score(metric, x.score) for x in models)),
        ("  change", "", *(fmt.score_change(metric, original.score, x.score) for x in others)),
        ("  95% interval", "", *(fmt.interval(metric, x.interval) for x in others)),
        ("Within budget", "", *("yes" if x.within_budget else "NO" for x in others)),
        ("Latency", *(fmt.milliseconds(x.latency_ms) for x in models)),
        ("  p95", *(fmt.milliseconds(x.p95_ms) for x in models)),
        ("Speed", "", *(fmt.gain(x.speedup, "faster", "slower") for x in others)),
        ("Size", *(fmt.size(x.bytes) for x in models)),
        ("Integer kernels", *(f"{x.integer_kernels:,}" for x in models)),
        ("Float kernels", *(f"{x.float_kernels:,}" for x in models)),
    ]
    tables.print_facts(console, zip(titles, (x.model for x in models), strict=True))
    tables.print_table(console, ("", *titles), rows)
    tables.print_facts(console, _facts(standings, titles[1:]))


def _facts(standings: Standings, titles: list[str]) -> Iterator[tuple[str, str]]:
    budget = standings.budget
    yield "Budget", f"{budget.description} ({summary.limit(budget)}), on {fmt.counted(budget.rows, 'row')}"
    yield "Runtime", summary.runtime(standings.environment)
    yield "Timed at", summary.timed_at(standings.environment)
    for title, other in zip(titles, standings.others, strict=True):
        if other.stopped_early:
            yield (
                "Note",
                f"{title} was stopped early, far over budget. Its score is an estimate from {other.rows:,} rows.",
            )
        elif other.rows_needed:
            yield "Note", f"{title}'s interval crosses the limit. About {other.rows_needed:,} rows would settle it."
    for note in standings.notes:
        yield "Note", note
