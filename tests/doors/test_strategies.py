"""The named strategies, and the objectives."""

import importlib.util

import pytest
import torch
from torch import nn

from benchmarks.strategies import tune
from featherweight import InputError, PostTrainingQuantConfig, set_random_seed
from featherweight.config import TuningCriterion
from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.hessian import mean_curvatures
from featherweight.quantization import fit
from tests.doors.builders import IMAGE, WIDTH, Loader, cnn, in_float, mlp, normal, operators

ROWS = normal(24, WIDTH, seed=10)


def search(strategy, score, model=None, rows=ROWS, level=1, **tuning):
    """The result, and each trial's layers in float."""
    seen = []

    def evaluate(candidate):
        seen.append(in_float(candidate))
        return score(candidate) if len(seen) > 1 else 1.0

    limits = TuningCriterion(strategy, **tuning)
    conf = PostTrainingQuantConfig(calibration_sampling_size=len(rows), quant_level=level, tuning_criterion=limits)
    return fit(model or mlp(), conf, Loader(rows), eval_func=evaluate), seen[1:]


def needs(*names):
    return lambda model: sum(name in in_float(model) for name in names) / len(names)


@pytest.mark.parametrize("strategy", ["basic", "mse", "mse_v2", "hawq_v2", "random", "exhaustive", "bayesian", "tpe"])
def test_each_stops_at_its_first_pass(strategy):
    result, trials = search(strategy, lambda model: float(bool(in_float(model))))
    assert trials[0] == set()
    assert in_float(result.model) == trials[-1] != set()
    assert not any(trials[:-1])


def test_basic_tries_ranges_then_dynamic_then_each_layer_then_the_most_helpful_together():
    result, trials = search("basic", needs("fc1", "fc3"), rows=normal(600, WIDTH) ** 3)
    assert trials[-4:] == [{"fc3"}, {"fc2"}, {"fc1"}, {"fc1", "fc3"}]
    scored = [trial.description for trial in result.report.trials if trial.score is not None]
    assert "ranges for MatMul" in scored[1]
    assert scored[-5] == "layers stepped back: 3 to dynamic"


def test_no_model_is_scored_twice():
    models = []
    search("basic", lambda model: models.append(model.SerializeToString()) or 0.0, rows=ROWS.clip(-0.5, 0.5))
    assert len(set(models)) == len(models) > 5


def test_conservative_keeps_each_kind_that_passes(caplog):
    rows = normal(24, *IMAGE)

    def quantized(score):
        result, trials = search("basic", score, cnn(), rows, level=0)
        return result and result.q_config["layers"], len(trials)

    assert quantized(lambda model: 1.0) == ({"conv": "static", "head": "static"}, 2)
    spares_conv = lambda model: float(any(x.name == "k" for x in model.graph.initializer))  # noqa: E731
    assert quantized(spares_conv) == ({"conv": "float", "head": "static"}, 2)
    assert quantized(lambda model: 0.0) == (None, 2)
    assert "It had 1 static, 1 float layers" in caplog.text


def test_exhaustive_visits_every_combination_once():
    model = mlp()
    del model.graph.node[2:], model.graph.initializer[1:]
    model.graph.node[1].output[0] = "y"
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 64
    for strategy in ("exhaustive", "random", "tpe"):
        result, trials = search(strategy, lambda model: 0.0, model)
        assert (result, len(trials)) == (None, 3)  # static, dynamic and weight-only


@pytest.mark.parametrize("strategy", ["random", "tpe"])
def test_the_seed_decides_the_trials(strategy):
    def trials(seed):
        set_random_seed(seed)
        models = []
        search(strategy, lambda model: models.append(operators(model)) or 0.0, max_trials=5)
        return models

    assert trials(1) == trials(1) != trials(2)


def test_a_missing_extra_is_named_before_any_work(monkeypatch):
    real = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "optuna" else real(name))
    with pytest.raises(InputError, match=r"featherweight\[optuna\]"):
        search("tpe", pytest.fail)


def test_the_default_steps_over_planted_layers_at_once():
    default, ranked = (tune(strategy, seed=7, layers=16) for strategy in ("default", "mse_v2"))
    assert default[0] < ranked[0] == 4
    assert default[1] == ranked[1] == 13


@pytest.mark.parametrize(
    ("objective", "floats"),
    [
        ("accuracy", 1),
        ("footprint", 0),
        ({"objective": ["accuracy", "modelsize"], "weight": [1, 0.001]}, 1),
        ({"objective": ["accuracy", "modelsize"], "weight": [0.001, 1]}, 0),
        ({"objective": ["modelsize", "footprint"], "higher_is_better": [True, True]}, 1),
    ],
)
def test_objectives_choose_among_the_passing_trials(objective, floats):
    score = lambda model: 1 + len(in_float(model)) / 10  # noqa: E731
    result, trials = search("exhaustive", score, timeout=600, max_trials=4, objective=objective)
    assert len(trials) == 4
    assert len(in_float(result.model)) == floats


def test_curvature_is_the_mean_of_the_hessians_diagonal():
    torch.manual_seed(0)
    layer, rows = nn.Linear(6, 4), torch.randn(50, 6) * torch.arange(1, 7)
    found = mean_curvatures(layer, [(Call((rows,)), torch.zeros(50, 4))], nn.MSELoss(), seed=0)
    assert found == {"weight": pytest.approx(2 * rows.square().mean().item() / 4, rel=0.05)}


@pytest.mark.parametrize("sharp", [0, 1])
def test_hawq_follows_the_users_loss(sharp):
    class TwoHeads(nn.Module):
        def __init__(self):
            super().__init__()
            self.heads = nn.ModuleList(nn.Linear(WIDTH, 16) for _ in range(2))

        def forward(self, x):
            return [head(x) for head in self.heads]

    arguments = {"hawq_v2_loss": lambda out, label: out[sharp].square().mean() + out[1 - sharp].square().mean() / 100}
    conf = PostTrainingQuantConfig(quant_level=1, tuning_criterion=TuningCriterion("hawq_v2", arguments))
    scores = iter([1.0, 0.0, 1.0])
    result = fit(TwoHeads(), conf, Loader(ROWS), eval_func=lambda model: next(scores))
    assert result.q_config["layers"] == {f"heads.{sharp}": "float", f"heads.{1 - sharp}": "static"}
