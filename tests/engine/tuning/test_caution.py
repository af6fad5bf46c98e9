"""On a simulated classifier, whose true loss is known."""

import numpy as np
import pytest
from scipy.special import softmax

import featherweight
from featherweight.engine.tuning.caution import Confidence, Estimate, estimate_loss
from tests import graphs


def classifier(rows, rng):
    """Its scores, which are three times too sure, its labels, and a noisy copy's answers."""
    logits = rng.normal(0, 4, (rows, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    return 3 * logits, labels, (logits + rng.normal(0, 0.6, logits.shape)).argmax(1)


@pytest.mark.parametrize("form", [lambda x: x, lambda x: softmax(x, 1)])
def test_confidence_undoes_overconfidence(form):
    scores, labels, _ = classifier(20_000, np.random.default_rng(0))
    confidence = Confidence.fitted(form(scores), labels)
    assert (confidence.odds / confidence.usual_gap, confidence.power) == pytest.approx((1 / 3, 1), rel=0.05)


def test_unsure_rows_of_a_saturating_model_cost_what_they_really_do():
    rng = np.random.default_rng(0)
    odds = rng.normal(0, 4, 20_000)
    labels, margins = (odds + rng.logistic(size=len(odds)) > 0) * 1, np.sign(odds) * np.abs(odds) ** 0.5
    scores, unsure = np.c_[0 * margins, margins], np.abs(margins) < 1
    losses = Confidence.fitted(scores, labels).expected_losses(scores[unsure], (margins[unsure] < 0) * 1)
    assert losses.mean() == pytest.approx(np.tanh(np.abs(odds[unsure]) / 2).mean(), rel=0.1)


def test_the_estimate_is_much_closer_to_the_true_loss_than_the_labels_alone():
    rng = np.random.default_rng(0)
    scores, labels, answers = classifier(1_000_000, rng)
    truth, plain, found = (scores.argmax(1) == labels).mean() - (answers == labels).mean(), [], []
    for _ in range(150):
        (scores, labels, answers), (other_scores, _, other_answers) = classifier(800, rng), classifier(800, rng)
        confidence, seen = Confidence.fitted(scores, labels), (scores.argmax(1) == labels) * 1.0 - (answers == labels)
        expected = confidence.expected_losses(scores, answers), confidence.expected_losses(other_scores, other_answers)
        plain.append(seen.mean())
        found.append(estimate_loss(seen, *expected))
    errors = np.array([estimate.loss for estimate in found]) - truth
    assert np.sqrt(np.mean(errors**2)) < 0.5 * np.std(plain)
    assert np.mean(np.abs(errors) < [2 * estimate.error for estimate in found]) > 0.9


def test_rows_that_never_change_do_not_talk_the_loss_down():
    seen = expected = np.repeat([1.0, 0.0], [30, 970])
    assert estimate_loss(seen, expected, np.zeros(5000)) == estimate_loss(seen, expected, np.empty(0))


def test_the_margin_grows_with_the_candidates():
    margins = [Estimate(0, 1).cautious(count) for count in (1, 2, 5, 20)]
    assert margins == pytest.approx([0, 0.564 / 2, 1.163 / 2, 1.867 / 2], abs=0.02)


def test_a_cut_must_be_within_budget_by_both_scores():
    case = graphs.mlp(rows=1600)
    labels = graphs.run(case.proto, [case.rows])[0]["y"].argmax(1)
    report = featherweight.compress(
        case.proto, case.rows | {"label": labels}, methods="prune", goal="size", max_drop="15%"
    ).report
    scored = [trial for trial in report.trials if trial.expected is not None]
    assert {trial.outcome for trial in scored} == {"within_budget", "over_budget"}
    for trial in scored:
        assert (trial.outcome == "within_budget") == (min(trial.score, trial.expected) >= report.budget.limit)
        assert trial.expected == pytest.approx(trial.score, abs=0.05)
