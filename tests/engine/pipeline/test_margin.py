"""A result that only just passes takes the margin that costs next to nothing."""

import featherweight
from featherweight.engine.tuning import search
from tests import graphs


def one_large_layer_and_many_small():
    small = " ".join(f"h{i + 1} = MatMul (h{i}, w{i})" for i in range(6))
    text = f"g (float[batch, 8192] x) => (float[batch, 32] h6) {{ h0 = MatMul (x, large) {small} }}"
    return graphs.make(text, {"large": (8192, 32)} | {f"w{i}": (32, 32) for i in range(6)}, {"x": (64, 8192)})


def passing_trials(monkeypatch, least, first_rung):
    """The climb ends on the first rung that passes, as a long bisection would."""

    def climb(rungs, passes, **_):
        return next(index for index in range(len(rungs))[first_rung:] if passes(rungs[index]))

    monkeypatch.setattr(search, "climb", climb)
    case = one_large_layer_and_many_small()
    report = featherweight.compress(case.proto, case.rows, goal="size", min_score=least).report
    return [trial for trial in report.trials if trial.outcome == "within_budget"]


def test_a_score_whose_interval_crosses_the_limit_steps_further_back(monkeypatch):
    cheapest, safer = passing_trials(monkeypatch, 33, first_rung=1)
    assert cheapest.interval[0] < 33 < cheapest.score < safer.score
    assert safer.bytes < 1.03 * cheapest.bytes


def test_a_score_that_is_sure_does_not(monkeypatch):
    (cheapest,) = passing_trials(monkeypatch, 33, first_rung=-2)
    assert cheapest.interval[0] > 33
