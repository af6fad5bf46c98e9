import pytest

from featherweight.engine.tuning.ladder import Rung, build_ladder, climb, safest_for_free


def test_layers_step_back_by_harm_per_cost_and_not_by_harm():
    harms = {"big": {"static": 10, "float": 0}, "cheap": {"static": 2, "float": 0}}
    costs = {"big": {"static": 0, "float": 0.5}, "cheap": {"static": 0, "float": 0.01}}
    rungs = build_ladder(harms, costs)
    assert [list(rung.modes) for rung in rungs] == [[], ["cheap"], ["cheap", "big"]]
    assert [(rung.harm, rung.cost) for rung in rungs] == [(12, 0), (10, 0.01), (0, 0.51)]


def test_a_step_that_would_not_help_is_skipped():
    harms = {"layer": {"static": 8, "dynamic": 8, "weight_only": 1, "float": 0}}
    costs = {"layer": {"static": 0, "dynamic": 0.01, "weight_only": 0.3, "float": 0.6}}
    assert [rung.modes.get("layer") for rung in build_ladder(harms, costs)] == [None, "weight_only", "float"]


@pytest.mark.parametrize("needed", [1, 7, 60, 199, 200])
def test_climbing_ends_near_the_cheapest_passing_rung_in_few_trials(needed):
    rungs, tried = [Rung({}, (200 - index) ** 3, index / 200) for index in range(201)], []

    def passes(rung):
        tried.append(rungs.index(rung))
        return tried[-1] >= needed

    found = climb(rungs, passes)
    assert found == min(index for index in tried if index >= needed) <= needed + 6
    assert len(tried) == len(set(tried)) <= 12


def test_climbing_gives_up_after_the_last_rung():
    rungs, tried = [Rung({}, 4 - index, index) for index in range(5)], []
    assert climb(rungs, tried.append) is None
    assert tried[-1] is rungs[-1]


@pytest.mark.parametrize(("excess", "expected"), [(1.1, 1), (20, 3), (float("inf"), 3)])
def test_a_wide_miss_takes_every_outlier_at_once_and_no_ordinary_layer(excess, expected):
    harms = {f"layer{i}": {"static": harm, "float": 0} for i, harm in enumerate([600, 300, 100] + [0.1] * 37)}
    rungs, tried = build_ladder(harms, {name: {"static": 0, "float": 1 / 40} for name in harms}), []
    climb(rungs, lambda rung: not tried.append(len(rung.modes)), refine=False, excess=excess)
    assert tried == [expected]


@pytest.mark.parametrize(("index", "expected"), [(1, 3), (2, 4), (4, 4), (5, 5)])
def test_a_free_margin_is_the_highest_rung_within_two_percent(index, expected):
    rungs = [Rung({}, 6 - step, cost) for step, cost in enumerate([0, 0.1, 0.11, 0.119, 0.125, 0.2])]
    assert safest_for_free(rungs, index) is rungs[expected]
