import pytest
import torch
import torch.nn.functional as F

from featherweight import InputError, QuantizationAwareTrainingConfig
from featherweight.config import TuningCriterion
from featherweight.training import fit, prepare_compression
from tests.modules import Mlp, answers, batch, build, sqnr

LOADER = [(rows := batch(Mlp, seed, 32), rows[:, :8].argmax(1)) for seed in range(4)]


class Script:
    """The document's example: its optimizer is made once, outside, and it calls both ends of training itself."""

    def __init__(self, model=None, rate=0.1, **settings):
        self.model = build(Mlp) if model is None else model
        self.manager = prepare_compression(QuantizationAwareTrainingConfig(**settings), self.model)
        self.optimizer, self.starts = torch.optim.SGD(self.model.parameters(), rate), []

    def train(self, model):
        callbacks = self.manager.callbacks
        self.starts.append(model[0].weight.detach().clone())
        callbacks.on_train_begin()
        for index, (rows, label) in enumerate(LOADER * 3):
            callbacks.on_step_begin(index)
            self.optimizer.zero_grad()
            output = model(rows)
            callbacks.on_after_compute_loss(rows, output, F.cross_entropy(output, label)).backward()
            callbacks.on_before_optimizer_step()
            self.optimizer.step()
            callbacks.on_step_end()
        callbacks.on_train_end()
        return model


def scripted(*scores):
    remaining = list(scores)
    return lambda model: remaining.pop(0)


@pytest.mark.parametrize("evaluator", [{}, {"eval_dataloader": LOADER, "eval_metric": {"topk": 1}}])
def test_one_trial_that_passes_is_the_result(evaluator, tmp_path):
    script = Script()
    result = fit(script.manager, script.train, **evaluator)
    assert result is script.manager.model and len(script.starts) == 1
    assert set(result.q_config["layers"].values()) == {"static"} and type(result.model) is Mlp
    rows, label = LOADER[0]
    assert F.cross_entropy(result(rows), label) < F.cross_entropy(build(Mlp)(rows), label) - 0.02
    assert torch.equal(script.model(rows), build(Mlp)(rows))  # the user's module is as it was
    script.manager.callbacks.on_train_end()
    script.manager.save(tmp_path)


def test_the_harmful_layer_steps_back_and_each_trial_starts_afresh():
    model = build(Mlp)
    with torch.no_grad():  # one huge input of the last layer, which its weights ignore
        model[2].bias[0], model[4].weight[:, 0] = 300, 0
    script, rows = Script(model, rate=1e-9), batch(Mlp, 9, 64)
    expected = answers(model, rows)
    result = fit(script.manager, script.train, eval_func=lambda trial: min(sqnr(expected, answers(trial, rows)), 25))
    assert result.q_config["layers"] == {"0": "static", "2": "static", "4": "weight_only"}
    assert len(script.starts) == 2 and result.report.trials[-1].outcome == "within_budget"


def test_an_evaluator_that_never_runs_the_model_is_called_once_per_trial():
    script = Script()
    assert fit(script.manager, script.train, eval_func=scripted(1.0, 0.5, torch.tensor(1.0))) is not None
    assert len(script.starts) == 2 and torch.equal(*script.starts)


@pytest.mark.parametrize("trials", [1, 2])
def test_without_a_pass_the_manager_is_as_it_was(trials):
    script = Script(tuning_criterion=TuningCriterion(max_trials=trials))
    assert fit(script.manager, script.train, eval_func=scripted(1.0, *[0.5] * trials)) is None
    assert len(script.starts) == trials and torch.equal(script.model[0].weight, script.starts[0])
    assert script.train(script.model) and script.manager.model.q_config


def test_errors_come_before_training_and_reach_the_user():
    script = Script()
    with pytest.raises(InputError, match="together"):
        fit(script.manager, script.train, eval_dataloader=LOADER)
    with pytest.raises(ZeroDivisionError):
        fit(script.manager, script.train, eval_func=lambda model: 1 / 0)
    with pytest.raises(InputError, match="compression_manager"):
        fit(script.model, script.train)
    assert not script.starts
