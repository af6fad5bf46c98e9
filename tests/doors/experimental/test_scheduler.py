import pytest

from featherweight.experimental import Distillation, Pruning, Quantization, Scheduler
from featherweight.utils.pytorch import load
from tests.doors.experimental.kit import Net, accuracy, batches, train, trained, written
from tests.doors.pruning_loop import warnings_in, zeros

PRUNE = """
pruning:
  train: {end_epoch: 12, optimizer: {SGD: {learning_rate: 0.1, momentum: 0.9}}}
  approach: {weight_compression: {target_sparsity: 0.5, end_epoch: 2, names: [fc2.weight]}}
tuning: {random_seed: 1}
"""
AWARE = """
quantization:
  approach: quant_aware_training
  train: {epoch: 9, iteration: 7, optimizer: {Adam: }}
  op_wise: {head: {weight: {dtype: fp32}}}
tuning: {random_seed: 2, exit_policy: {max_trials: 3}}
"""


def scheduled(model, *components):
    scheduler = Scheduler()
    scheduler.model = model
    scheduler.append(*components)
    return scheduler


def test_appended_components_hand_the_model_on(tmp_path):
    prune, quantizer, judged = Pruning(written(tmp_path, PRUNE)), Quantization(), []
    scheduler, quantizer.calib_dataloader = scheduled(Net(), prune, quantizer), batches()
    scheduler.train_func = lambda model: train(model, prune, 12)
    scheduler.eval_func = lambda model: judged.append(model) or 1.0
    result = scheduler.fit()
    assert result is scheduler.model
    assert set(result.q_config["layers"].values()) == {"static"}
    assert zeros(result.fc2.weight) >= 0.5
    assert accuracy(result) > 0.8
    assert len(judged) == 3


def test_a_combination_has_all_hooks_and_the_first_ones_settings(tmp_path, caplog):
    prune, quantizer = Pruning(written(tmp_path, PRUNE)), Quantization(written(tmp_path, AWARE, name="q.yaml"))
    scheduler, steps = scheduled(Net()), []
    combination = scheduler.combine(prune, quantizer)
    quantizer.train_dataloader = batches()
    prune.register_hook("on_step_end", lambda: "pruning")
    quantizer.register_hook("on_step_begin", steps.append)
    combination.register_hook("on_step_end", lambda: ["own"])
    scheduler.append(combination)
    assert repr(combination) == "Combination of Pruning,Quantization"
    assert (combination.cfg.tuning.random_seed, combination.cfg.tuning.exit_policy.max_trials) == (1, 3)
    assert list(combination.cfg.train.optimizer) == ["SGD"]
    result = scheduler()
    assert steps == list(range(7)) * 12
    assert {name for name, mode in result.q_config["layers"].items() if mode == "static"} == {"fc1", "fc2"}
    assert zeros(result.fc2.weight) == pytest.approx(0.5, abs=0.01)
    assert prune.get_sparsity_ratio()[2] == 512 / 1664
    assert accuracy(result) > 0.8
    assert warnings_in(caplog) == ""
    result.save(tmp_path / "saved")
    assert accuracy(load(tmp_path / "saved", Net())) == accuracy(result)
    combination.model = Net()
    assert combination.on_step_end() == ["pruning", ["own"]]


@pytest.mark.parametrize("has_function", [False, True])
def test_all_three_train_in_one_loop_after_another_component(tmp_path, caplog, has_function):
    text = "pruning: {approach: {weight_compression_pytorch: {target_sparsity: 0.5, end_step: 16, names: [fc2]}}}"
    first, prune, distiller = Pruning(written(tmp_path, PRUNE)), Pruning(written(tmp_path, text)), Distillation()
    first.cfg.pruning.approach.weight_compression.target_sparsity = 0.25
    distiller.teacher_model, distiller.cfg.distillation.train.epoch = trained(), 3
    scheduler = scheduled(Net(seed=1), first)
    combination = scheduler.combine(scheduler.combine(Quantization(), distiller), prune)
    scheduler.append(combination)
    first.train_dataloader = combination.train_dataloader = batches()
    combination.train_func = (lambda model: train(model, combination, 3)) if has_function else None
    result = scheduler()
    assert (prune.pruners[0].step, prune.pruners[0].sparsity) == (24, 0.5)
    assert set(result.q_config["layers"].values()) == {"static"}
    assert accuracy(result) > 0.8
    assert warnings_in(caplog) == ""


def test_a_later_components_mistake_comes_before_any_training(tmp_path):
    prune = Pruning(written(tmp_path, PRUNE))
    prune.train_func = pytest.fail
    with pytest.raises(RuntimeError, match="nothing to calibrate on"):
        scheduled(Net(), prune, Quantization())()


def test_a_missed_goal_ends_the_chain(tmp_path):
    quantizer, scores = Quantization({"tuning": {"exit_policy": {"max_trials": 1}}}), [1.0]
    quantizer.calib_dataloader, quantizer.eval_func = batches(32), lambda model: scores.pop() if scores else 0.0
    prune = Pruning(written(tmp_path, PRUNE))
    prune.train_func = pytest.fail
    assert scheduled(Net(), quantizer, prune)() is None


def test_what_cannot_be_scheduled_or_combined():
    scheduler, prune = Scheduler(), Pruning({"model": {"framework": "pytorch_fx"}})
    for call, words in [
        (scheduler, "needs a model and a component"),
        (lambda: scheduler.append(Pruning), "of type Component"),
        (lambda: scheduler.combine(prune), "two or more"),
        (lambda: scheduler.combine(prune, Quantization({"model": {"framework": "mxnet"}})), "mxnet and pytorch"),
        (lambda: scheduler.combine(prune, Quantization({"device": "gpu"})), "cpu and gpu"),
    ]:
        with pytest.raises(AssertionError, match=words):
            call()
