"""The interval and the early stop, on simulated rows."""

import tracemalloc

import numpy as np
import pytest

from featherweight.engine.data.metrics import Evidence, find_metric
from featherweight.engine.tuning.budget import Budget
from featherweight.engine.tuning.early_stop import EarlyStop
from featherweight.engine.tuning.interval import PairedTally

EVIDENCE = Evidence([{"logits": np.eye(2)}], 2, np.arange(2))
ACCURACY, SQNR = (find_metric(name).scorer(EVIDENCE) for name in ("accuracy", "sqnr"))


def paired_answers(rows, lost, gained, random):
    """Accuracy's statistics for an original that is right on nine rows in ten, and for a candidate."""
    before = np.arange(rows) < 0.9 * rows
    after = before.copy()
    after[:lost] = False
    after[rows - gained :] = True
    order = random.permutation(rows)
    return [np.stack([right[order], np.ones(rows)], axis=1) for right in (before, after)]


def tallied(scorer, before, after):
    tally = PairedTally(scorer)
    tally.add(before, after)
    return tally


def stopping_row(scorer, budget, before, after, step=32):
    tally = PairedTally(scorer)
    stop = EarlyStop(budget, float(scorer.score(before.sum(axis=0))), len(before))
    for start in range(0, len(before), step):
        tally.add(before[start : start + step], after[start : start + step])
        if stop.is_hopeless(tally):
            return tally.rows
    return None


def test_no_changed_row_gives_the_exact_binomial_bound():
    tally = tallied(ACCURACY, *paired_answers(50, 0, 0, np.random.default_rng(0)))
    spread = tally.spread(0.025)
    assert (spread.below, spread.above) == pytest.approx([1 - 0.025 ** (1 / 50)] * 2, rel=0.1)
    assert spread == tally.spread(0.025)
    assert spread.rows_needed(50, 0.9, 0.89) == pytest.approx(3.69 / 0.01, rel=0.1)


def test_many_rows_give_the_normal_interval_in_bounded_memory():
    rows = 100_000
    tally = tallied(ACCURACY, *paired_answers(rows, 3000, 2000, np.random.default_rng(0)))
    tracemalloc.start()
    spread = tally.spread(0.025)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    half_width = 1.96 * np.sqrt((0.05 - 0.01**2) / rows)
    assert (tally.score, tally.difference) == pytest.approx((0.89, -0.01))
    assert (spread.below, spread.above) == pytest.approx((half_width, half_width), rel=0.1)
    assert spread.rows_needed(rows, 0.89, 0.89 - half_width / 2) == pytest.approx(4 * rows, rel=0.2)
    assert peak < 30e6


def test_the_interval_covers_the_true_difference():
    random = np.random.default_rng(1)
    covered = 0
    for _ in range(100):
        lost, gained, _ = random.multinomial(100, [0.04, 0.01, 0.95])
        tally = tallied(ACCURACY, *paired_answers(100, lost, gained, random))
        spread = tally.spread(0.025)
        covered += tally.difference - spread.below <= -0.03 <= tally.difference + spread.above
    assert covered >= 95


@pytest.mark.parametrize(("lost", "gained"), [(4, 0), (24, 20)])
def test_a_candidate_exactly_at_the_limit_is_almost_never_stopped(lost, gained):
    random = np.random.default_rng(2)
    budget = Budget(max_drop=0.01, relative=False)
    stops = [stopping_row(ACCURACY, budget, *paired_answers(400, lost, gained, random)) for _ in range(100)]
    assert stops.count(None) >= 99


def test_a_candidate_at_chance_stops_within_64_rows():
    random = np.random.default_rng(3)
    stops = [stopping_row(ACCURACY, Budget(), *paired_answers(1000, 450, 50, random)) for _ in range(100)]
    assert sum(row <= 64 for row in stops) >= 85
    assert max(stops) <= 128


@pytest.mark.parametrize(("decibels", "expected"), [(20.01, {None}), (5, {32, 64, 128})])
def test_heavy_tailed_energies_stop_only_if_ruined(decibels, expected):
    random = np.random.default_rng(4)
    stops = set()
    for _ in range(60):
        signal, noise = random.lognormal(size=(2, 300))
        noise *= signal.sum() / noise.sum() / 10 ** (decibels / 10)
        before, after = np.stack([signal, 0 * noise], axis=1), np.stack([signal, noise], axis=1)
        stops.add(stopping_row(SQNR, Budget("sqnr", min_score=20), before, after))
    assert stops <= expected
