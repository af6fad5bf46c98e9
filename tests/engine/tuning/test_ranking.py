from types import SimpleNamespace

import pytest

from featherweight.engine.tuning.budget import Budget
from featherweight.engine.tuning.ranking import Ranking
from featherweight.engine.tuning.space import Goal
from featherweight.engine.tuning.timing import Timing


def candidate(speedup, size=250, fidelity=30, passed=True):
    return SimpleNamespace(timing=Timing(1, 1, speedup), bytes=size, fidelity=fidelity, passed=passed)


def ranking(**goal):
    return Ranking(Goal(**goal), Budget().baseline(0.9, 100), original_bytes=1000)


@pytest.mark.parametrize(
    ("goal", "winner", "loser"),
    [
        ({}, candidate(2), candidate(1.5, size=100, fidelity=60)),
        ({}, candidate(2, fidelity=40), candidate(2.02)),
        ({"kind": "size"}, candidate(1, size=100), candidate(3)),
        ({"max_bytes": 300}, candidate(1.5), candidate(3, size=400)),
        ({"kind": "size", "min_speedup": 2}, candidate(2.5, size=400), candidate(1.5)),
    ],
    ids=["faster", "closer in a tie", "smaller", "under the size", "over the speed"],
)
def test_the_better_candidate_wins_in_either_order(goal, winner, loser):
    assert ranking(**goal).improves(winner, loser)
    assert not ranking(**goal).improves(loser, winner)


def test_only_a_real_gain_within_budget_replaces_the_original():
    assert ranking().improves(candidate(1.1), None)
    assert not ranking().improves(candidate(1.01), None)
    assert not ranking().improves(candidate(3, passed=False), None)
