import pytest

from featherweight.engine.tuning.aiming import Aim
from featherweight.engine.tuning.allocation import Allocation
from featherweight.engine.tuning.verdict import Baseline, Verdict

BASELINE = Baseline("accuracy", True, 0.9, 0.89, "")
OPTIONS = [Allocation({}, step / 100, 10 ** (step / 25 - 4)) for step in range(5, 90)]


def passes(loss_of, trials):
    aim, passed = Aim(OPTIONS, 10**-2.4, 8), []
    for _ in range(trials):
        if aim.options:
            score = BASELINE.score - loss_of(chosen := aim.next())
            aim.follow(chosen, BASELINE, Verdict(score, score >= BASELINE.limit))
            passed += [chosen.saving] * (score >= BASELINE.limit)
    return passed


@pytest.mark.parametrize("power", [0.5, 0.7, 1])
@pytest.mark.parametrize("last", [15, 30, 55])
def test_four_trials_come_near_the_limit(power, last):
    found = passes(lambda x: 0.01 * (x.harm / OPTIONS[last].harm) ** power, 4)
    assert max(found) == pytest.approx(OPTIONS[last].saving, abs=0.05)


def test_a_score_that_says_only_pass_or_fail_does_not_stall_it():
    assert max(passes(lambda x: 0.0101 if x.saving > 0.5 else 0, 6)) == pytest.approx(0.5, abs=0.04)
