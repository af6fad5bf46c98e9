import pytest

from benchmarks.race import rules
from benchmarks.race.results import OPENVINO, Entry, Result, Score

ROWS = 1000


def peer(label, speedup, broken=0, rows=ROWS, **fields):
    return Entry(label, speedup=speedup, score=Score(rows, rows - broken, broken), **fields)


def best(*peers):
    return rules.best_peer(Result("any", ROWS, peer("float", 1.0), list(peers))).label


def test_the_best_peer_is_the_fastest_that_loses_at_most_two_points():
    assert best(peer("safe", 2.0), peer("lossy", 3.0, broken=21), peer("edge", 2.5, broken=20)) == "edge"


@pytest.mark.parametrize(
    "rival",
    [
        peer("other runtime", 3.0, runtime=OPENVINO),
        peer("partly scored", 3.0, rows=100),
        peer("slower than float", 0.2),
        peer("ruined", 3.0, broken=400),
        Entry("failed", error="no"),
    ],
    ids=lambda rival: rival.label,
)
def test_float_is_the_best_peer_if_no_other_counts(rival):
    assert best(rival) == "float"


@pytest.mark.parametrize(
    ("tune", "test", "within"),
    [(79.2, 88.6, True), (79.1, 90.0, False), (80.0, 88.5, False), (81.0, 91.0, True)],
)
def test_the_budget_is_relative_and_allows_half_a_point_more_on_test(tune, test, within):
    assert rules.within_budget(80.0, tune, 90.0, test) is within


@pytest.mark.parametrize(
    ("score", "out"),
    [
        (Score(100, 80, broken=11), True),
        (Score(100, 80, broken=6), False),
        (Score(100, 80, broken=15, mended=12), False),
        (Score(800, 640, broken=48), True),
        (Score(100, 80, mended=3), False),
    ],
)
def test_a_peer_is_dropped_early_only_on_clear_evidence(score, out):
    assert rules.ruled_out(score) is out


def test_slow_and_ruined_peers_stay_out_of_the_long_timing():
    peers = [peer("level", 0.95), peer("slow", 0.2), peer("ruined", 3.0, broken=101), peer("lossy", 3.0, broken=80)]
    assert [p.label for p in peers if rules.worth_long_timing(p)] == ["level", "lossy"]
