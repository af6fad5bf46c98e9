"""How evaluators and criteria steer `fit`."""

import numpy as np
import onnx
import pytest

from featherweight import BaseMetric, InputError, Metric, PostTrainingQuantConfig
from featherweight.config import AccuracyCriterion, TuningCriterion
from featherweight.quantization import fit
from tests.doors.builders import CLASSES, WIDTH, Loader, in_float, mlp, normal, run

ROWS = normal(60, WIDTH, seed=10)
OUTPUTS = run(mlp(), ROWS)
LABELS = OUTPUTS.argmax(1)
LENIENT = AccuracyCriterion(tolerable_loss=0.2)


class Script:
    """Returns its scores in turn, and then the last one for ever."""

    def __init__(self, *scores):
        self.scores, self.models = scores, []

    def __call__(self, model):
        self.models.append(model)
        score = self.scores[min(len(self.models), len(self.scores)) - 1]
        if isinstance(score, BaseException):
            raise score
        return score


def tuned(eval_func=None, goal=None, *, model=None, loader=None, metric=None, **tuning):
    conf = PostTrainingQuantConfig(accuracy_criterion=goal, tuning_criterion=TuningCriterion(**tuning))
    return fit(model or mlp(), conf, Loader(ROWS), eval_func=eval_func, eval_dataloader=loader, eval_metric=metric)


def test_the_baseline_comes_first_and_a_pass_ends_the_search():
    script = Script(1.0, 0.995)
    result = tuned(script)
    assert all(isinstance(model, onnx.ModelProto) for model in script.models)
    assert [len(in_float(model)) for model in script.models] == [3, 0]
    assert result.model == script.models[1]
    assert (result.report.original.score, result.report.result.score) == (1.0, 0.995)


def test_layers_fall_back_until_the_evaluator_is_content():
    result = tuned(lambda model: 1.0 if in_float(model) else 0.0)
    assert len(in_float(result.model)) in (1, 2)


@pytest.mark.parametrize(
    ("goal", "scores", "passes"),
    [
        (AccuracyCriterion(), (50, 49.5), True),
        (AccuracyCriterion(), (50, 49.4), False),
        (AccuracyCriterion(criterion="absolute"), (50, 49.9), False),
        (AccuracyCriterion(False, "absolute", 0.5), (2, 2.4), True),
        (AccuracyCriterion(False), (2, 2.4), False),
        (AccuracyCriterion(), (np.array(1.0), np.float32(1)), True),
        (AccuracyCriterion(), ([1, 80], [1, 79.5]), True),
        (AccuracyCriterion(), ([1, 80], [1, 70]), False),
        (AccuracyCriterion(), (1, float("nan")), False),
    ],
)
def test_the_goal(goal, scores, passes):
    assert (tuned(Script(*scores), goal, max_trials=1) is not None) == passes


def test_a_tensor_is_a_score():
    class Tensor:
        def __array__(self, dtype=None, copy=None):
            return np.array(0.5)

    assert tuned(Script(Tensor())).report.result.score == 0.5


def test_max_trials_holds_and_none_is_explained(caplog):
    script = Script(1.0, 0.5, 0.75)
    assert tuned(script, max_trials=2) is None
    assert len(script.models) == 3
    assert "The closest trial scored 0.75, and the limit is 0.99" in caplog.text


def test_the_float_model_is_not_passed_off_as_a_result():
    assert tuned(lambda model: float(len(in_float(model)) == 3)) is None


def test_errors_are_raised():
    with pytest.raises(ZeroDivisionError):
        tuned(Script(1.0, ZeroDivisionError()))
    for scores in ((None,), (1.0, None), ([1, 1], [1]), (float("nan"),)):
        with pytest.raises(InputError, match="Expected the evaluator to return"):
            tuned(Script(*scores))


def test_ctrl_c_gives_the_best_so_far(caplog):
    passed = []

    def evaluate(model):
        if passed:
            raise KeyboardInterrupt
        if 0 < len(in_float(model)) < 3:
            passed.append(model)
        return float(bool(in_float(model)))

    assert tuned(evaluate).model == passed[0]
    assert tuned(Script(1.0, KeyboardInterrupt())) is None
    assert "interrupted" in caplog.text


@pytest.mark.parametrize(("objective", "goal"), [("performance", "speed"), ("footprint", "size")])
def test_a_timeout_turns_the_objective_on(objective, goal):
    result = tuned(Script(1.0), timeout=600, objective=objective)
    assert result.report.budget.goal == goal
    assert not in_float(result.model)


def test_a_timeout_ends_the_search(caplog):
    assert tuned(Script(1.0), timeout=1e-6) is None
    assert "time limit" in caplog.text


@pytest.mark.parametrize("batch", ["batch", 1, 7])
def test_a_built_in_metric_scores_every_row(batch):
    labels = np.where(np.arange(60) < 45, LABELS, (LABELS + 1) % CLASSES)
    model = mlp(batch, outputs=("y", "hidden"))
    result = tuned(None, LENIENT, model=model, loader=Loader(ROWS, labels), metric={"topk": 1})
    assert result.report.original.score == 0.75
    assert not in_float(result.model)


def test_a_users_metric_gets_the_outputs_and_the_labels_as_yielded():
    class Recorder(BaseMetric):
        def __init__(self, calls):
            self.calls = calls

        def reset(self):
            self.calls.append("reset")

        def update(self, preds, labels):
            self.calls.append((preds.shape, labels))

        def result(self):
            return 1.0

    calls = []
    tuned(loader=[({"x": ROWS[:3]}, {"id": "a"})], metric=Metric(metric_cls=Recorder, calls=calls))
    assert calls == ["reset", ((3, CLASSES), {"id": "a"})] * 2


def test_compare_label_false_compares_with_the_float_model():
    arguments = {"loader": Loader(ROWS), "metric": {"MSE": {"compare_label": False}}}
    result = tuned(None, AccuracyCriterion(False, "absolute", 0.01), **arguments)
    assert result.report.original.score == 0
    assert result.report.result.score == pytest.approx(((run(result.model, ROWS) - OUTPUTS) ** 2).mean(), rel=1e-3)
    with pytest.raises(AssertionError, match="absolute"):
        tuned(None, AccuracyCriterion(False), **arguments)


def test_an_error_metric_under_the_default_direction_is_pointed_out(caplog):
    tuned(None, LENIENT, loader=Loader(ROWS, OUTPUTS + 1), metric={"MAE": {}})
    assert "higher_is_better=False" in caplog.text


def test_eval_func_outranks_a_metric():
    loader = Loader(ROWS, LABELS)
    assert tuned(Script(7.0), loader=loader, metric={"topk": 1}).report.result.score == 7
    assert loader.batches_read == 0


def test_dynamic_needs_only_the_evaluation_rows(caplog):
    conf = PostTrainingQuantConfig(approach="dynamic", accuracy_criterion=LENIENT)
    result = fit(mlp(), conf, eval_dataloader=Loader(ROWS, LABELS), eval_metric={"Accuracy": {}})
    assert result.report.result.integer_kernels == 3
    assert not caplog.text
