"""The geometry of the score-against-latency plot.

Positions are percentages from the top left, so the plot fits any screen while its text keeps its size.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from featherweight.engine.data.metrics import MAX_DB
from featherweight.engine.report import formatting as fmt
from featherweight.engine.report.axis import Axis, Tick, tick_label
from featherweight.engine.report.schema import Report

OUTCOMES = {
    "within_budget": "within budget",
    "over_budget": "over budget",
    "stopped_early": "stopped early",
    "probed": "probed",
    "failed": "failed",
}

# The scale reaches this far from the original and the limit; what lies further goes to a lane.
_REACH_IN_BUDGETS = 4
_REACH_DB = 30.0
_SLOWEST = 2.0

# The room that a trial's number needs to its right, in percent of a phone's plot.
_LABEL_WIDTH, _LABEL_HEIGHT = 8.0, 3.5


@dataclass(frozen=True)
class Point:
    """The original, or a trial."""

    kind: str
    number: int | None
    score: float
    latency_ms: float
    interval: tuple[float, float] | None
    tooltip: str
    chosen: bool = False


@dataclass(frozen=True)
class Mark:
    point: Point
    x: float
    y: float
    whisker: tuple[float, float] | None
    caps: list[float]
    """The ends of the whisker that are on the scale."""
    numbered: bool = False


@dataclass(frozen=True)
class Plot:
    marks: list[Mark]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    limit: float | None
    has_lanes: bool
    """Whether some point is off the scale."""


def layout(report: Report) -> Plot | None:
    """None if no trial has both a score and a latency."""
    points = list(_points(report))
    if all(point.number is None for point in points):
        return None
    x_axis, y_axis = _latency_axis(points), _score_axis(report, points)
    x_ticks = x_axis.ticks(tick_label)
    y_ticks = y_axis.ticks(_percent_label if fmt.is_fraction(report.budget.metric) else tick_label)
    limit = report.budget.limit
    return Plot(
        marks=_numbered([_mark(point, x_axis, y_axis) for point in points]),
        x_ticks=x_ticks,
        y_ticks=[replace(tick, position=100 - tick.position) for tick in y_ticks],
        limit=100 - y_axis.position(limit) if math.isfinite(limit) else None,
        has_lanes=any(tick.label in ("above", "below") for tick in x_ticks + y_ticks),
    )


def _points(report: Report) -> Iterator[Point]:
    """In drawing order: the chosen trial lies on top."""
    metric, original = report.budget.metric, report.original
    worst = -math.inf if report.budget.higher_is_better else math.inf

    def figures(score: float, latency_ms: float) -> str:
        return f"{fmt.score(metric, score)} at {fmt.milliseconds(latency_ms)}"

    if not math.isnan(original.score) and math.isfinite(original.latency_ms):
        tooltip = f"Original: {figures(original.score, original.latency_ms)}"
        yield Point("original", None, original.score, original.latency_ms, None, tooltip)
    for trial in sorted(report.trials, key=lambda trial: trial.number == report.chosen_trial):
        if trial.score is None or trial.latency_ms is None or not math.isfinite(trial.latency_ms):
            continue
        outcome = OUTCOMES[trial.outcome]
        tooltip = f"Trial {trial.number}, {trial.description}: {figures(trial.score, trial.latency_ms)}, {outcome}"
        score = worst if math.isnan(trial.score) else trial.score
        interval = trial.interval if trial.interval and not any(map(math.isnan, trial.interval)) else None
        chosen = trial.number == report.chosen_trial
        yield Point(trial.outcome, trial.number, score, trial.latency_ms, interval, tooltip, chosen)


def _latency_axis(points: list[Point]) -> Axis:
    latencies = [point.latency_ms for point in points]
    anchor = max((point.latency_ms for point in points if point.number is None or point.chosen), default=math.inf)
    return Axis(0, max(latency for latency in latencies if latency <= _SLOWEST * anchor) or 1, latencies)


def _score_axis(report: Report, points: list[Point]) -> Axis:
    metric = report.budget.metric

    def scalable(*values: float) -> list[float]:
        return [value for value in values if math.isfinite(value) and not fmt.is_exact(metric, value)]

    scores = [point.score for point in points]
    anchors = scalable(report.original.score, report.budget.limit)
    if metric != "sqnr":  # Exact rewrites alone score over 100 dB, far from where the search is decided.
        anchors += scalable(*(point.score for point in points if point.chosen), *(report.result.interval or ()))
    anchors = anchors or sorted(scalable(*scores))[-1:] or [0.0]
    low, high = min(anchors), max(anchors)
    reach = _REACH_DB if metric == "sqnr" else _REACH_IN_BUDGETS * (high - low or abs(high) / 100 or 1)
    for point in points:
        if low - reach <= point.score <= high + reach:
            ends = scalable(point.score, *(point.interval or ()))
            anchors += [min(max(end, low - reach), high + reach) for end in ends]
    if fmt.is_fraction(metric):
        anchors = [min(max(anchor, 0), 1) for anchor in anchors]
    values = scores + ([report.budget.limit] if math.isfinite(report.budget.limit) else [])
    return Axis(min(anchors), max(anchors), values, MAX_DB if metric == "sqnr" else math.inf)


def _mark(point: Point, x_axis: Axis, y_axis: Axis) -> Mark:
    x, y = x_axis.position(point.latency_ms), 100 - y_axis.position(point.score)
    if point.interval is None or y_axis.lane(point.score):
        return Mark(point, x, y, None, [])
    low, high = point.interval
    caps = [100 - y_axis.position(end) for end in point.interval if not y_axis.lane(end)]
    return Mark(point, x, y, (100 - y_axis.clamped(low), 100 - y_axis.clamped(high)), caps)


def _numbered(marks: list[Mark]) -> list[Mark]:
    """Numbers the chosen trial and those with room beside them; tooltips tell the crowded ones apart."""

    def has_room(mark: Mark) -> bool:
        others = (other for other in marks if other is not mark)
        return mark.point.chosen or not any(
            0 <= other.x - mark.x < _LABEL_WIDTH and abs(other.y - mark.y) < _LABEL_HEIGHT for other in others
        )

    return [replace(mark, numbered=mark.point.number is not None and has_room(mark)) for mark in marks]


def _percent_label(value: float, step: float) -> str:
    return f"{tick_label(value * 100, step * 100)}%"
