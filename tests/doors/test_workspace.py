"""The history in the workspace: reading it, recovering a trial, and resuming."""

import json
import pickle
import shutil

import numpy as np
import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import featherweight
from featherweight import InputError, PostTrainingQuantConfig, QuantizationAwareTrainingConfig, training
from featherweight.config import AccuracyCriterion, TuningCriterion
from featherweight.quantization import fit
from featherweight.utils.utility import get_tuning_history, recover
from tests.doors.builders import WIDTH, Loader, cnn, in_float, mlp, normal

ROWS = normal(24, WIDTH, seed=10)


class Evaluator:
    """Scores 0.9 with nothing in float, and 0.05 more for each layer that is."""

    def __init__(self, interrupt_at=None):
        self.models, self.interrupt_at = [], interrupt_at

    def __call__(self, model):
        if len(self.models) == self.interrupt_at:
            raise KeyboardInterrupt
        self.models.append(model)
        return min(0.9 + len(in_float(model)) / 20, 1.0)


def tuned(evaluator, rows=ROWS, loss=0.01, strategy="mse", max_trials=100, **settings):
    criteria = {
        "tuning_criterion": TuningCriterion(strategy, max_trials=max_trials),
        "accuracy_criterion": AccuracyCriterion(tolerable_loss=loss),
    }
    return fit(mlp(), PostTrainingQuantConfig(quant_level=1, **criteria, **settings), Loader(rows), eval_func=evaluator)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(WIDTH, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 8))


def test_the_history_has_the_documented_shape_and_every_trial_is_recovered(workspace):
    evaluator = Evaluator()
    result = tuned(evaluator)
    (run,) = get_tuning_history(workspace / "history.snapshot")
    assert run["version"] == featherweight.__version__
    assert run["cfg"]["tuning_criterion"]["strategy"] == "mse"
    assert run["baseline"][0] == 1.0
    assert [trial["tune_result"][0] for trial in run["history"]] == pytest.approx([0.9, 0.95, 1.0])
    assert run["best_tune_result"] == run["last_tune_result"] == run["history"][-1]["tune_result"]
    assert 0 < run["best_tune_result"][1][0] < 1  # seconds
    assert run["history"][0]["tune_cfg"]["op"]["fc3", "Gemm"]["weight"]["dtype"] == "int8"
    assert json.dumps(run["history"][-1]["q_config"]) == json.dumps(result.q_config)
    assert [recover(mlp(), workspace, number).model for number in range(3)] == evaluator.models[1:]

    layers = yaml.safe_load((workspace / "deploy.yaml").read_text())["layers"]
    assert {name for name, layer in layers.items() if layer["weight"]["dtype"] == "fp32"} == in_float(result.model)


def test_a_new_run_replaces_the_old_one_whole(workspace):
    tuned(Evaluator())
    assert tuned(Evaluator(), max_trials=1) is None
    (run,) = get_tuning_history(workspace)
    assert (len(run["history"]), run["best_tune_result"]) == (1, None)
    assert not (workspace / "deploy.yaml").exists()
    assert len(list((workspace / "history.tensors").iterdir())) == 1


def test_a_run_without_a_trial_replaces_it_too_but_one_that_raises_does_not(workspace):
    tuned(Evaluator())
    scores = iter([1.0])
    with pytest.raises(StopIteration):
        tuned(lambda model: next(scores))
    assert len(get_tuning_history(workspace)[0]["history"]) == 3
    assert tuned(Evaluator(interrupt_at=1)) is None
    assert get_tuning_history(workspace)[0]["history"] == []
    assert not (workspace / "deploy.yaml").exists()


@pytest.mark.parametrize("strategy", ["auto", "mse", "random"])
def test_resuming_repeats_no_trial_even_with_other_calibration_rows(workspace, tmp_path, strategy):
    before, after, again = Evaluator(interrupt_at=2), Evaluator(), Evaluator()
    assert tuned(before, strategy=strategy) is None
    featherweight.set_resume_from(workspace)
    featherweight.set_workspace(tmp_path)
    result = tuned(after, normal(24, WIDTH, seed=11), strategy=strategy)
    shutil.rmtree(workspace)
    configs = [str(trial["tune_cfg"]["op"]) for trial in get_tuning_history(tmp_path)[0]["history"]]
    assert len(set(configs)) == len(configs) == 1 + len(after.models)
    assert recover(mlp(), tmp_path, 0).model == before.models[1]

    featherweight.set_resume_from(tmp_path / "history.snapshot")
    assert tuned(again, strategy=strategy).model == result.model
    assert not again.models


def test_a_resumed_run_judges_old_trials_by_the_new_goal(workspace):
    before, after = Evaluator(), Evaluator()
    assert tuned(before, max_trials=2) is None
    featherweight.set_resume_from(workspace)
    assert tuned(after, loss=0.06).model == before.models[2]
    assert not after.models


def test_another_config_starts_afresh_beside_the_old_run(workspace, caplog):
    tuned(Evaluator(), max_trials=1)
    featherweight.set_resume_from(workspace)
    tuned(evaluator := Evaluator(), max_trials=1, approach="dynamic")
    assert len(evaluator.models) == 2
    assert "starts afresh" in caplog.text
    assert [len(run["history"]) for run in get_tuning_history(workspace)] == [1, 1]


@pytest.mark.parametrize("approach", ["static", "dynamic"])
def test_a_module_is_recovered_without_data(workspace, approach):
    loader = Loader(ROWS) if approach == "static" else None
    result = fit(network(), PostTrainingQuantConfig(approach=approach), loader)
    recovered, rows = recover(network(), workspace / "history.snapshot", 0), torch.from_numpy(ROWS)
    assert type(recovered) is nn.Sequential
    assert torch.equal(recovered(rows), result(rows))
    assert not torch.equal(recovered(rows), network()(rows))
    assert get_tuning_history(workspace)[0]["history"][0]["tune_cfg"]["op"]["0", "Linear"]["weight"]["bits"] == 8


def test_resumed_training_trains_no_trial_again(workspace):
    rows, trained = torch.from_numpy(ROWS), []

    def train(model):
        trained.append(model(rows))
        return model

    def evaluate(model):
        model(rows)
        modes = (featherweight.Model(model).q_config or {"layers": dict.fromkeys("abc", "float")})["layers"]
        return float(list(modes.values()).count("float") >= 2)

    def run(max_trials):
        conf = QuantizationAwareTrainingConfig(
            quant_level=1, tuning_criterion=TuningCriterion("mse", None, 0, max_trials)
        )
        return training.fit(training.prepare_compression(network(), conf), train, evaluate)

    assert (run(1), len(trained)) == (None, 1)
    featherweight.set_resume_from(workspace)
    assert (run(2), len(trained)) == (None, 2)
    result = run(9)
    assert len(trained) == len(get_tuning_history(workspace)[0]["history"]) == 3
    assert torch.equal(recover(network(), workspace, -1)(rows), result(rows))


def test_tensorboard_gets_each_score(workspace):
    featherweight.set_tensorboard(True)
    tuned(Evaluator())
    events = EventAccumulator(str(workspace / "tensorboard")).Reload().Scalars("tuning/score")
    np.testing.assert_allclose([(x.step, x.value) for x in events], [(0, 1), (1, 0.9), (2, 0.95), (3, 1)], 1e-6)


def test_an_unwritable_workspace_costs_no_result(tmp_path, caplog):
    (tmp_path / "file").touch()
    featherweight.set_workspace(tmp_path / "file")
    featherweight.set_tensorboard(True)
    assert tuned(Evaluator())
    assert caplog.text.count("history cannot be written") == 1


def test_bad_histories_are_refused(workspace, tmp_path):
    featherweight.set_resume_from(tmp_path)
    with pytest.raises(InputError, match="Cannot read the history"):
        tuned(pytest.fail)
    featherweight.set_resume_from(None)
    tuned(Evaluator(), max_trials=1)
    for arguments, message in [((mlp(), 1), "num"), ((network(), 0), "is for pytorch"), ((cnn_with_z(), 0), "another")]:
        with pytest.raises(InputError, match=message):
            recover(arguments[0], workspace, arguments[1])
    shutil.rmtree(workspace / "history.tensors")
    with pytest.raises(InputError, match="Copy the whole workspace"):
        recover(mlp(), workspace, 0)
    for content, message in [
        (pickle.dumps([]), "pickle"),
        (b"{", "not one"),
        (b'{"version": 2, "runs": []}', "Upgrade"),
    ]:
        (tmp_path / "history.snapshot").write_bytes(content)
        with pytest.raises(InputError, match=message):
            get_tuning_history(tmp_path)


def cnn_with_z():
    model = cnn()
    model.graph.output[0].name = model.graph.node[-1].output[0] = "z"
    return model
