import copy
import io
import subprocess
import sys

import pytest
import torch
from torch import nn

from featherweight.config import PruningConfig, QuantizationAwareTrainingConfig, WeightPruningConfig
from featherweight.engine.backends.torch.integers.converted import converted_of, in_float
from featherweight.training.quantizing import AwareTraining
from tests.doors.pruning_loop import Run, batch, network, warnings_in, zeros

GRADUAL = ["magnitude", "gradient", "snip", "snip_momentum"]
STEPS = {"start_step": 1, "end_step": 9, "pruning_frequency": 4}


@pytest.mark.parametrize("kind", [*GRADUAL, *(f"{x}_progressive" for x in GRADUAL), "block_mask"])
@pytest.mark.parametrize("scope", ["global", "local"])
def test_each_type_lands_on_the_target_and_stays_there(kind, scope):
    run = Run(pruning_type=kind, pruning_scope=scope, target_sparsity=0.8, **STEPS).train(12)
    assert list(run.pruner.modules) == (["4", "6"] if kind == "block_mask" else ["0", "4", "6"])
    assert run.zeros == pytest.approx(0.8, abs=0.005)
    for name, mask in run.pruner.masks.items():
        assert torch.equal(run.model.get_submodule(name).weight != 0, mask)
        assert torch.equal(mask[::4].repeat_interleave(4, 0), mask)
        assert scope == "global" or zeros(mask) == pytest.approx(0.8, abs=0.005)
    assert run.model.state_dict().keys() == network().state_dict().keys()


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("magnitude", [0, 0, 0, 0, 0, 4, 4, 4, 4, 8, 8]), ("magnitude_progressive", [0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 8])],
)
def test_the_documented_loop_follows_the_schedule(kind, expected):
    run = Run(pruning_type=kind, target_sparsity=0.8, sparsity_decay_type="linear", **STEPS)
    assert [10 * run.train(1).zeros for _ in expected] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("pattern", "block", "lost"),
    [
        ("1x1", (1, 1), 1),
        ("2x4", (2, 4), 8),
        ("2:4", (1, 4), 2),
        ("1xchannel", (1, 36), 36),
        ("channelx1", (16, 1), 16),
    ],
)
def test_patterns_see_a_kernel_with_its_input_channels_last(pattern, block, lost):
    target = 0.25 if pattern == "2:4" else 0.5
    run = Run(pruning_type="snip", pattern=pattern, op_names=["0"], target_sparsity=target, end_step=4).train(6)
    matrix = run.model[0].weight.permute(0, 2, 3, 1).reshape(16 // block[0], block[0], -1, block[1])
    assert set((matrix == 0).sum((1, 3)).flatten().tolist()) == {0, lost}
    assert run.zeros == target


def test_two_of_four_keeps_the_larger_two():
    before = network()[4].weight.view(-1, 4)
    after = Run(pruning_type="magnitude", pattern="2:4").end().model[4].weight.view(-1, 4)
    assert torch.equal(after.abs().sort().values[:, 2:], before.abs().sort().values[:, 2:])
    assert zeros(after) == 0.5


def test_several_pruners_inherit_what_they_leave_out():
    own = [{"op_names": ["0"], "target_sparsity": 0.25, "pattern": None}, {"op_names": "4", "pattern": "2:4"}]
    run = Run(pruning_configs=own, pruning_type="magnitude", pattern="1x1").train(2)
    assert [x.config["pattern"] for x in run.pruning.pruners] == ["1x1", "2:4"]
    assert [zeros(run.model[i].weight) for i in (0, 4, 6)] == [0.25, 0.5, 0]
    assert repr(run.pruning) == "Pruning Callbacks"


def test_limits_hold_for_each_layer():
    model = network()
    model[4].weight.data *= 1e-3
    model[0].weight.data *= 1e3
    run = Run(model, pruning_type="magnitude", min_sparsity_ratio_per_op=0.25, max_sparsity_ratio_per_op=0.625).end()
    assert (zeros(model[0].weight), zeros(model[4].weight), run.zeros) == (0.25, 0.625, 0.5)


def test_pattern_lock_keeps_the_zeros_it_finds():
    model = network()
    model[4].weight.data[::3, 1] = 0
    before = model[4].weight.clone()
    Run(model, pruning_type="pattern_lock", start_step=2, end_step=2).train(4)
    assert torch.equal(model[4].weight == 0, before == 0)
    assert not torch.equal(model[4].weight, before)


def test_retrain_free_leaves_the_weights_until_it_is_done():
    run = Run(pruning_type="retrain_free", pattern="channelx1", end_step=3).train(3).end()
    assert torch.equal(run.model[4].weight, network()[4].weight * run.pruner.masks["4"])
    assert run.zeros == 0.5


@pytest.mark.parametrize("coefficient", [{"reg_coeff": 0.005}, {"parameters": {"reg_coeff": 0.005}}])
def test_group_lasso_shrinks_blocks(coefficient):
    options = {"pruning_type": "magnitude", "start_step": 9, "end_step": 9}
    plain, shrunk = Run(**options).train(1), Run(reg_type="group_lasso", **options, **coefficient).train(1)
    before, after = (run.model[4].weight.view(16, 4, 64).norm(dim=1) for run in (plain, shrunk))
    torch.testing.assert_close(after, (before - 0.005).clamp_min(0))


@pytest.mark.parametrize("low_memory", [False, True])
def test_zeros_hold_under_adam_and_a_change_of_type(low_memory):
    run = Run(end_step=2, low_memory_usage=low_memory).train(3)
    run.model.double()
    run.inputs, run.optimizer = lambda step: batch(step).double(), torch.optim.AdamW(run.model.parameters())
    assert run.train(3).zeros == 0.5


def test_a_step_between_updates_follows_the_model_and_reads_no_value():
    run = Run(end_step=20, pruning_frequency=5).train(6)
    # Tensors on this device have no values, so waiting for one raises.
    run.model.to("meta")
    run.inputs, run.optimizer = lambda step: batch(step).to("meta"), torch.optim.SGD(run.model.parameters())
    scores = run.train(2).pruner.pruner.criterion.state
    assert [score.device.type for score in scores.values()] == ["meta"] * 3


def test_autocast_with_a_scaler_that_overflows(caplog):
    run, scaler = Run(start_step=7, end_step=7), torch.amp.GradScaler("cpu", 2.0**24, backoff_factor=2.0**-4)
    for step in range(9):
        run.callbacks.on_step_begin(step)
        run.optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = run.loss()
        scaler.scale(loss).backward()
        run.callbacks.on_before_optimizer_step()
        scaler.step(run.optimizer)
        scaler.update()
        run.callbacks.on_step_end()
    assert scaler.get_scale() < 2.0**24
    assert run.end().zeros == 0.5
    assert not warnings_in(caplog)


def test_tied_weights_have_one_mask_and_a_head_protects_its_twin(caplog):
    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(4)))
    model[1].weight, model[3].weight = model[0].weight, model[2].weight
    run = Run(model, lambda step: batch(step, (4, 8)), end_step=2).train(4)
    assert list(run.pruner.masks) == ["0"]
    assert [zeros(layer.weight) for layer in model] == [0.5, 0.5, 0, 0]
    assert "Layer 2 is not pruned: it shares its weight with 3" in warnings_in(caplog)


def test_hugging_face_conv1d_has_its_outputs_last():
    from transformers.pytorch_utils import Conv1D

    model = nn.Sequential(Conv1D(8, 6), nn.Linear(8, 2))
    Run(model, lambda step: batch(step, (4, 6)), pattern="1xchannel", end_step=2).train(3)
    assert (model[0].weight == 0).all(0).sum() == 4


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("norm", [nn.utils.parametrizations.weight_norm, nn.utils.weight_norm])
@pytest.mark.parametrize("pattern", ["1xchannel", "4x1"])
def test_a_normed_weight_is_pruned(norm, pattern):
    model = network()
    norm(model[4]), norm(model[7])
    run = Run(model, pattern=pattern, pruning_scope="local", end_step=2).train(5)
    assert model(batch(0)).isfinite().all()
    assert (zeros(model[4].weight), list(run.pruner.masks)) == (0.5, ["0", "4", "6"])


@pytest.mark.parametrize("options", [{}, {"pruning_type": "sparse_gpt"}, {"pattern": "1xchannel", "coupled": True}])
def test_beside_quantization(options, caplog):
    model = network()
    quantizing = AwareTraining(model, QuantizationAwareTrainingConfig())
    run = Run(model, beside=[quantizing], start_step=2, end_step=2, **options).train(4)
    masks = run.pruner.masks
    assert set(quantizing.simulation.flow.sites) == {"0", "4", "6", "7"}
    converted = in_float(run.end().model)
    assert run.pruner.sparsity == pytest.approx(0.5, abs=0.005)
    assert converted_of(model)
    assert not converted[4].weight[~masks["4"]].any()
    assert not warnings_in(caplog)


@pytest.mark.parametrize(
    "options",
    [
        {"pruning_type": "snip_momentum_progressive", **STEPS},
        {"pruning_type": "sparse_gpt", "start_step": 6, "end_step": 6},
        {"pruning_type": "retrain_free", "pattern": "1xchannel", **STEPS},
        {"pattern": "1xchannel", "coupled": True, **STEPS},
    ],
)
def test_resuming_is_exact(options):
    whole, resumed, file = Run(**options).train(3), Run(**options), io.BytesIO()
    torch.save([x.state_dict() for x in (whole.pruning, whole.model, whole.optimizer)], file)
    file.seek(0)
    for part, state in zip((resumed.pruning, resumed.model, resumed.optimizer), torch.load(file), strict=True):
        part.load_state_dict(state)
    resumed.step = 3
    torch.testing.assert_close(resumed.train(8).model.state_dict(), whole.train(8).model.state_dict(), rtol=0, atol=0)
    assert resumed.pruner.sparsity == pytest.approx(0.5, abs=0.005)


def test_a_restart_repeats_the_run():
    run = Run(**STEPS).train(10).end()
    first = copy.deepcopy(run.model.state_dict())
    run.model.load_state_dict(network().state_dict())
    run.pruning.restart()
    run.callbacks.restart([run.pruning])
    run.step = 0
    run.optimizer.state.clear()
    assert run.pruner.sparsity == 0
    torch.testing.assert_close(run.train(10).model.state_dict(), first, rtol=0, atol=0)


def test_gradients_are_found_without_their_hook(caplog):
    assert Run(end_step=3).train(4, before_hook=False).end().zeros == 0.5
    assert not warnings_in(caplog)
    assert Run(end_step=3).train(4, before_hook=False, clears_early=True).zeros == 0.5
    assert "by magnitude instead: no finite gradient" in warnings_in(caplog)


def test_a_frozen_layer_is_not_emptied_for_having_no_gradient(caplog):
    model = network()
    model[4].requires_grad_(False)
    Run(model, end_step=2).train(3)
    assert zeros(model[4].weight) == 0.5
    assert "Pruning 4 by magnitude" in warnings_in(caplog)


def test_a_run_of_exactly_end_step_steps_reaches_the_target():
    assert Run(end_step=4).train(4).end().zeros == 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start_step": 50, "end_step": 60}, "reached 0.0% sparsity of a target of 50.0%: training took 3 steps"),
        ({"end_step": 10, "sparsity_decay_type": "linear"}, "reached 10.0% sparsity"),
        ({"max_sparsity_ratio_per_op": 0.25}, "reached 25.0% sparsity of a target of 50.0%: max_sparsity"),
        ({"pattern": "1xchannel", "op_names": ["0"], "target_sparsity": 0.01}, "whole blocks come no nearer"),
        ({"pattern": "1x3"}, "Layer 4 is not pruned: the pattern does not divide its 64 x 64"),
        ({"pruning_op_types": ["LSTM"]}, "0.0% sparsity of a target of 50.0%: it has no layer to prune"),
        ({"pruning_type": "pattern_lock"}, "found no zeros"),
        ({"pattern": "mha"}, "no attention heads"),
        ({"excluded_op_names": ["44"]}, "matches no layer. The nearest names are 4"),
        ({"patern": "1x1"}, "Did you mean pattern?"),
        ({"pruning_configs": [{}, {"op_names": ["4"]}]}, "Pruners 0 and 1 both prune 4"),
        ({"pruning_type": "magnitude_progressive"}, "_progressive has no effect"),
    ],
)
def test_warnings(options, message, caplog):
    Run(**{"pruning_type": "magnitude"} | options).train(3).end()
    assert message in warnings_in(caplog)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"end_step": 0}, "Set end_step above 0"),
        ({"pruning_frequency": 5}, "schedule ends at step 0"),
        ({"op_names": ["4", "66"]}, "'66', which matches no layer.*nearest names are 6"),
        ({"op_names": ["7"]}, "last layer"),
        ({"op_names": ["("]}, "regular expressions"),
        ({"target_sparsity": 1}, "below 1"),
        ({"start_step": 9}, "end before it starts"),
        ({"pattern": "2:4", "target_sparsity": 0.9}, "50.0% at most"),
        ({"min_sparsity_ratio_per_op": 0.6}, "60.0% or more"),
        ({"pruning_configs": [{"pruning_type": "snipe"}]}, "one of 'magnitude'"),
        ({"pruning_type": "pattern_lock"}, "must be equal"),
        ({"pruning_type": "retrain_free"}, "needs the pattern"),
        ({"coupled": True}, "needs the pattern"),
        ({"reg_type": "group_lasso", "pattern": "2:4"}, "pattern of blocks"),
    ],
)
def test_bad_input_raises_before_training(options, message):
    with pytest.raises(ValueError, match=message):
        Run(**{"end_step": 4} | options)


def test_another_runs_checkpoint_is_refused():
    state = Run(end_step=2).train(1).pruning.state_dict()
    for options, message in (({"op_names": ["0"]}, "do not fit layer 4"), ({"pattern": "1x1"}, "another pattern")):
        with pytest.raises(ValueError, match=message):
            Run(end_step=2, **options).pruning.load_state_dict(state)


def test_configs_share_nothing():
    first = PruningConfig()
    first.pruning_configs[0]["pattern"] = "2:4"
    first.weight_compression.op_names.append("x")
    second = WeightPruningConfig()
    assert (second.pruning_configs, second.weight_compression.op_names) == ([{}], [])


def test_the_doors_import_no_torch():
    code = "import sys, featherweight.compression.pruner; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
