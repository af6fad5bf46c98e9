import pytest
import torch

from featherweight.conf.config import Pruner, PruningConf
from featherweight.experimental import Pruning
from tests.doors.experimental.kit import DUMMY, Net, accuracy, batches, train, trained, written
from tests.doors.pruning_loop import warnings_in, zeros


def pruning(*pruners, model=None, **shared):
    conf = PruningConf()
    conf.usr_cfg.pruning.approach.weight_compression |= {"pruners": list(pruners), "target_sparsity": 0.5} | shared
    prune = Pruning(conf)
    prune.model = Net() if model is None else model
    return prune


def test_a_file_alone_trains_prunes_and_evaluates(tmp_path, caplog):
    text = f"""
    pruning:
      train: {{end_epoch: 3, iteration: 2, dataloader: {DUMMY}, optimizer: {{SGD: {{learning_rate: 0.5}}}}}}
      approach:
        weight_compression:
          target_sparsity: 0.75
          end_epoch: 2
          pruners:
            - !Pruner {{names: [fc1.weight, head.weight]}}
            - !Pruner {{names: [fc2.weight], target_sparsity: 0.5, pattern: tile_pattern_2x2}}
    evaluation: {{accuracy: {{metric: {{topk: 1}}, dataloader: {DUMMY}}}}}
    """
    prune = Pruning(written(tmp_path, text))
    prune.model = Net()
    net = prune.fit().model
    assert [zeros(x.weight) for x in (net.fc1, net.fc2, net.head)] == [0.75, 0.5, 0.75]
    assert set((net.fc2.weight == 0).view(16, 2, 16, 2).sum((1, 3)).flatten().tolist()) == {0, 4}
    assert (prune.last_score, warnings_in(caplog), repr(prune)) == (1, "", "Pruning")
    assert [list(x.masks) for x in prune.pruners] == [["fc1.weight", "head.weight"], ["fc2.weight"]]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"start_epoch": 1, "end_epoch": 4}, [0, 0.125, 0.25, 0.375, 0.5, 0.5]),
        ({"end_epoch": 3, "update_frequency": 2}, [0, 0.25, 0.25, 0.5, 0.5, 0.5]),
        ({"end_epoch": 1, "initial_sparsity": 0.25}, [0.375, 0.5, 0.5, 0.5, 0.5, 0.5]),
    ],
)
def test_sparsity_follows_the_epochs_in_a_loop_that_the_script_runs(settings, expected):
    prune, seen = pruning(Pruner(names=["fc1.weight"], **settings)), []
    prune.prepare()
    train(prune.model, prune, 6, lambda epoch: seen.append(zeros(prune.model.fc1.weight)))
    assert seen == expected
    assert zeros(prune.model.fc2.weight) == 0


@pytest.mark.parametrize("call", [lambda prune: prune.on_step_begin(0), lambda prune: prune.on_step_end()])
def test_masks_are_applied_at_either_end_of_a_step(call):
    prune = pruning(end_epoch=0)
    prune.on_epoch_begin(0)
    prune.model.fc1.weight.data += 1
    call(prune)
    assert zeros(prune.model.fc1.weight) == 0.5


def test_magnitude_takes_the_smallest_and_the_model_still_works():
    net = trained()
    prune, smallest = pruning(model=net, end_epoch=0), net.fc2.weight.abs() <= net.fc2.weight.abs().median()
    prune.pruning_func = lambda model: train(model, prune, 3)
    assert prune().model is net
    assert torch.equal(net.fc2.weight == 0, smallest)
    assert zeros(net.head.weight) == 0.5
    assert accuracy(net) > 0.85


def test_pattern_lock_keeps_the_zeros_that_are_there():
    net = Net()
    net.fc1.weight.data[:, 5:9] = 0
    prune = pruning(Pruner(prune_type="pattern_lock", names=["fc1.weight"]), model=net)
    prune.train_dataloader = batches()
    prune()
    assert zeros(net.fc1.weight) == 0.25
    assert not net.fc1.weight[:, 5:9].any()
    assert not torch.equal(net.fc1.weight[:, :5], Net().fc1.weight[:, :5])


def test_gradient_sensitivity_prunes_the_large_weights_that_nothing_depends_on():
    net = Net()
    net.fc1.weight.data[:, 12:] = 9
    prune = pruning(Pruner(0, 0, 0, 0.25, prune_type="gradient_sensitivity", names=["fc1.weight"]), model=net)
    prune.train_dataloader = [(x * (torch.arange(16) < 12), y) for x, y in batches()]
    prune()
    assert zeros(net.fc1.weight) == 0.25
    assert not net.fc1.weight[:, 12:].any()


def test_group_lasso_adds_the_gradient_of_the_blocks_norms():
    parameters = {"alpha": 0.1, "pattern": "tile_pattern_1x2"}
    prune = pruning(Pruner(0, 0, 0, 0, prune_type="group_lasso", names=["fc1.weight"], parameters=parameters))
    weight = prune.model.fc1.weight
    (expected,) = torch.autograd.grad(0.1 * weight.view(-1, 2).norm(dim=1).sum(), weight)
    weight.grad = torch.ones_like(weight)
    prune.on_epoch_begin(0)
    prune.on_post_grad()
    torch.testing.assert_close(weight.grad, 1 + expected)


def test_pruners_by_step_take_the_older_keys(tmp_path, caplog):
    text = """
    pruning:
      approach:
        weight_compression_pytorch:
          {target_sparsity: 0.75, end_step: 4, update_frequency_on_step: 2, excluded_names: [head], start_epoch: 1,
           pruners: [!Pruner {prune_type: magnitude, extra_excluded_names: [fc2], pattern: tile_pattern_4x1},
                     !Pruner {prune_type: snip_momentum, names: ['fc2.*'], prune_domain: local, target_sparsity: 0.5,
                              pattern: 'tile_pattern_2:4'}]}
    """
    prune = Pruning(written(tmp_path, text))
    prune.model, prune.train_dataloader = Net(), batches()
    net = prune().model
    assert (zeros(net.fc1.weight), zeros(net.head.weight)) == (0.75, 0)
    assert ((net.fc2.weight == 0).view(-1, 4).sum(1) == 2).all()
    assert prune.pruners[0].config["pruning_frequency"] == 2
    assert "start_epoch in pruning.approach.weight_compression_pytorch has no effect" in warnings_in(caplog)


def test_the_three_sparsity_ratios():
    prune = pruning(Pruner(0, 0, names=["fc2.weight"], pattern="tile_pattern_4x1"))
    assert prune.get_sparsity_ratio() == (0, 0, 0)
    prune.on_epoch_begin(0)
    prune.model.fc1.weight.data[0] = 0
    weights, biases = 16 * 32 + 32 * 32 + 32 * 4, 68
    assert prune.get_sparsity_ratio() == (528 / weights, 528 / (weights + biases), 512 / weights)


@pytest.mark.parametrize(
    ("pruner", "epochs", "words"),
    [
        (Pruner(end_epoch=2), 2, "the last epoch was number 1, and the pruner's end_epoch"),
        (Pruner(end_epoch=2, update_frequency=2), 3, "update_frequency=2 does not divide its 3 epochs"),
        (Pruner(), 0, "no epoch was seen"),
        (Pruner(prune_type="pattern_lock"), 1, "found no zeros to keep"),
        (Pruner(names=["fc1.bias"]), 1, "fc1.bias is not pruned"),
        (Pruner(prune_type="group_lasso", parameters={"alpha": 1}), 1, "never called on_before_optimizer_step"),
    ],
)
def test_a_run_that_falls_short_says_why(caplog, pruner, epochs, words):
    prune = pruning(pruner)
    prune.train_func = lambda model: train(model, prune, epochs)
    prune()
    assert words in warnings_in(caplog)


@pytest.mark.parametrize(
    ("pruner", "words"),
    [
        ("{names: [fc1]}", r"line 6: .*names\[0\]: The model has no parameter fc1. Did you mean fc1.weight\?"),
        ("{prune_type: group_lasso}", "line 6: .*needs its weight"),
        ("{prune_type: gradient_sensitivity, parameters: {target: 8}}", "line 6: .*featherweight.shrink"),
    ],
)
def test_a_pruner_that_does_not_fit_the_model_is_refused_with_its_line(tmp_path, pruner, words):
    text = f"pruning:\n approach:\n  weight_compression:\n   pruners:\n   - !Pruner {pruner}"
    prune = Pruning(written(tmp_path, text))
    prune.model, prune.train_func = Net(), pytest.fail
    with pytest.raises(RuntimeError, match=words):
        prune()


def test_nothing_is_pruned_by_default(tmp_path):
    prune = Pruning(written(tmp_path, ""))
    prune.model, prune.train_func = Net(), pytest.fail
    with pytest.raises(RuntimeError, match="Nothing says what to prune"):
        prune()


def test_an_edit_counts_at_the_next_run():
    prune = pruning(end_epoch=0)
    prune.train_dataloader = batches(32)
    assert zeros(prune().fc1.weight) == 0.5
    prune.cfg.pruning.approach.weight_compression.target_sparsity = 0.75
    assert zeros(prune().fc1.weight) == 0.75
