import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from featherweight.engine.report.axis import Axis, tick_label
from featherweight.engine.report.plot import layout
from tests.engine.report import samples


def marks(plot):
    return {mark.point.number: mark for mark in plot.marks}


def positions(ticks):
    return {tick.label: tick.position for tick in ticks}


@pytest.mark.parametrize(
    ("low", "high", "labels"),
    [
        (0, 41.2, "0 10 20 30 40 50"),
        (0.1, 0.1 + 0.2, "0.10 0.15 0.20 0.25 0.30"),
        (-7, 12, "−10 −5 0 5 10 15"),
        (0.99996, 1, "0.99996 0.99997 0.99998 0.99999 1.00000"),
        (0, 2.9e-8, "0 5e−09 1.0e−08 1.5e−08 2.0e−08 2.5e−08 3.0e−08"),
    ],
)
def test_ticks_are_round(low, high, labels):
    assert [tick.label for tick in Axis(low, high, []).ticks(tick_label)] == labels.split()


def test_points_lie_where_the_axes_say():
    plot = layout(samples.typical())
    x, y, chosen = positions(plot.x_ticks), positions(plot.y_ticks), marks(plot)[5]

    def height(percent):
        return pytest.approx(y["90.0%"] + (percent - 90) * (y["91.0%"] - y["90.0%"]))

    assert chosen.x == pytest.approx(x["10"] + 0.31 * (x["20"] - x["10"]))
    assert (chosen.y, chosen.whisker, plot.limit) == (height(90.71), (height(90.31), height(91.11)), height(90.15))
    assert [mark.point.number for mark in plot.marks] == [None, 2, 3, 4, 6, 5]


def test_ruined_and_slow_trials_do_not_squash_the_rest():
    report = samples.typical()
    plot = layout(replace(report, trials=[*report.trials, samples.trial(8, "slow", "within_budget", 0.91, 900.0)]))
    assert marks(plot)[2].y == positions(plot.y_ticks)["below"]
    assert marks(plot)[8].x == positions(plot.x_ticks)["above"]
    assert plot.limit - marks(plot)[None].y > 20
    assert marks(plot)[None].x > 65


def test_an_exact_original_is_at_the_top_edge():
    plot = layout(samples.unlabelled())
    y = positions(plot.y_ticks)
    assert marks(plot)[None].y == y["exact"] == min(y.values())
    assert (marks(plot)[1].y, plot.limit, marks(plot)[3].y) == (y["above"], y["20"], y["below"])


def test_not_a_number_is_on_the_bad_side():
    plot = layout(samples.lower_is_better())
    assert marks(plot)[1].y == marks(plot)[2].y == positions(plot.y_ticks)["above"]


def test_no_plot_without_a_scored_and_timed_trial():
    trials = [samples.trial(1, "a", "over_budget", score=0.5), samples.trial(2, "b", "probed", latency=3.0)]
    assert layout(samples.typical(trials=trials)) is None


scores = st.floats(width=32) | st.sampled_from([0.0, 1.0, 200.0, math.inf, math.nan])


@settings(deadline=None, database=None, derandomize=True)
@given(st.sampled_from(["accuracy", "sqnr", "mse"]), scores, scores, scores, scores, st.floats(0, 1e6, width=32))
def test_any_scores_stay_inside(metric, original, limit, first, second, latency):
    base = samples.typical()
    report = replace(
        base,
        budget=replace(base.budget, metric=metric, limit=limit),
        original=replace(base.original, score=original),
        result=replace(base.result, interval=None),
        trials=[
            samples.trial(1, "a", "over_budget", first, latency),
            samples.trial(5, "b", "within_budget", second, 1),
        ],
    )
    for mark in layout(report).marks:
        assert all(0 < position < 100 for position in (mark.x, mark.y, *(mark.whisker or ())))
