"""Quantization, pruning and distillation in the user's loop, on two ranks."""

import copy

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel as DDP

from featherweight.config import DistillationConfig, PostTrainingQuantConfig, QuantizationAwareTrainingConfig
from featherweight.engine.backends.torch.ranks.team import Team
from featherweight.engine.core.errors import InputError
from featherweight.quantization import fit
from featherweight.training import prepare_compression, prepare_pruning
from tests.distributed.kit import (
    FOLDER,
    RANK,
    Collectives,
    Net,
    all_three,
    assert_alike,
    assert_equal,
    batch,
    distillation,
    logged_warnings,
    of_both,
    pruning,
    sgd,
    train,
    weights,
)


def prepared(confs, order="before", model=None, **options):
    model = model or Net()
    if order == "before":
        return (wrapper := DDP(model, **options)), prepare_compression(wrapper, confs)
    if order == "inner":
        return DDP(model, **options), prepare_compression(model, confs)
    manager = prepare_compression(model, confs)
    manager.callbacks.on_train_begin()
    return DDP(manager.model if order == "ours" else model, **options), manager


def two_ranks_end_with_identical_weights_masks_and_ranges_at_the_target():
    for order in ("before", "inner", "after", "ours"):
        model, manager = prepared(all_three(), order)
        train(model, manager.callbacks, 3)
        assert manager.state_dict()["pruning"]["pruners"][0]["scores"]
        assert_alike([weights(model), manager.state_dict()])
        train(model, manager.callbacks, range(3, 6))
        manager.callbacks.on_train_end()
        state, module = manager.state_dict(), manager.model.unwrapped
        assert state["quantization"]["ranges"] and state["quantization"]["gains"]
        assert state["distillation"]["projections"]["maps"]
        assert_alike([state, dict(module.state_dict()), module(batch(0, 0)[0])])
        zeros = torch.cat([(x.weight == 0).flatten() for x in (module.conv, module.fc1, module.fc2)])
        assert manager.techniques["pruning"].pruners[0].sparsity == pytest.approx(0.5, abs=0.005)
        assert zeros.float().mean() >= 0.495


def ranges_and_projections_follow_the_batches_of_both_ranks():
    def state_after(model, manager, data):
        train(model, manager.callbacks, 3, torch.optim.SGD(model.parameters(), 0), data=data)
        return manager.state_dict()

    def confs():
        return [QuantizationAwareTrainingConfig(delay=9), distillation()]

    both = state_after(*prepared(confs(), model=Net(seed=0)), batch)
    first_only = state_after(*prepared(confs(), model=Net(seed=0)), lambda step: batch(step, 0))
    lows = [min(batch(step, rank)[0].min().item() for rank in (0, 1)) for step in range(3)]
    assert both["quantization"]["ranges"]["conv:in"][::2] == [pytest.approx(sum(lows) / 3), 3]
    # They start from the same fit, to the first rank's batch, and take three steps of 0.01 at most.
    maps = [x["distillation"]["projections"]["maps"]["0.0"]["parameters"][0] for x in (both, first_only)]
    assert 0.005 < (maps[0] - maps[1]).abs().max() < 0.07


def every_criterion_and_pattern_agrees():
    kinds = "magnitude", "gradient", "snip", "snip_momentum_progressive", "block_mask", "retrain_free", "sparse_gpt"
    cases = [{"pruning_type": kind, "pruning_frequency": 2} for kind in kinds]
    cases[-1] |= {"start_step": 2, "end_step": 2}
    cases[-2] |= {"pattern": "channelx1"}
    cases += [{"pattern": x, "excluded_op_names": ["conv"]} for x in ("4x1", "2:4", "1xchannel")]
    cases += [{"pattern": "1xchannel", "coupled": True}, {"reg_type": "group_lasso", "reg_coeff": 0.001}]
    for options in cases:
        model, manager = prepared(pruning(**options), "after")
        train(model, manager.callbacks, 4)  # so that on_train_end makes the last update
        assert_alike(manager.state_dict())
        manager.callbacks.on_train_end()
        assert_alike([dict(model.state_dict()), manager.state_dict()])
        assert manager.techniques["pruning"].pruners[0].sparsity == pytest.approx(0.5, abs=0.03), options


def zeros_from_before_the_wrapper_become_the_first_ranks():
    net = Net()
    net.fc1.weight.data[RANK] = 0
    model, manager = prepared(pruning(pruning_type="pattern_lock", end_step=0), "after", net)
    train(model, manager.callbacks, 2)
    assert_alike([weights(model), manager.state_dict()])
    assert not net.fc1.weight[0].any() and net.fc1.weight[1].all()


def one_shot_pruning_learns_from_the_rows_of_both_ranks():
    for options in (
        {"pruning_type": "sparse_gpt", "end_step": 0},
        {"pruning_type": "retrain_free", "pattern": "channelx1"},
    ):
        rows = [[batch(step, rank) for step in range(2 + rank)] for rank in (0, 1)]
        model, alone = DDP(Net()), Net(seed=0)
        prepare_pruning(model, pruning(**options), dataloader=rows[RANK], loss_func=F.cross_entropy)
        prepare_pruning(alone, pruning(**options), dataloader=rows[0] + rows[1], loss_func=F.cross_entropy)
        assert_alike(weights(model))
        torch.testing.assert_close(weights(model.module), weights(alone), atol=1e-3, rtol=1e-2)


def accumulation_counts_optimizer_steps():
    found = []
    for no_sync, calls in ((False, "all"), (True, "all"), (True, "each"), (True, "steps")):
        model, manager = prepared(all_three())
        train(model, manager.callbacks, 3, parts=2, no_sync=no_sync, calls=calls)
        state = manager.state_dict()
        assert state["quantization"]["step"] == state["pruning"]["pruners"][0]["step"] == 3
        assert_alike([weights(model), state])
        found.append(weights(model))
    assert_equal(found[1], found[2])


def loops_without_step_hooks_agree_while_the_first_rank_evaluates():
    model, manager = prepared([QuantizationAwareTrainingConfig(), distillation()], "after")
    pruner = prepare_pruning(model, pruning(), optimizer := sgd(model))
    for step in range(5):
        train(model, manager.callbacks, [step], optimizer, parts=2, no_sync=True, calls="none")
        if not RANK:  # with gradients on, as careless scripts have them
            inputs, labels = batch(9)
            output = model.module.eval()(inputs)
            manager.callbacks.on_after_compute_loss(inputs, output, F.cross_entropy(output, labels))
            model.train().state_dict()
        dist.barrier()
    assert manager.state_dict()["quantization"]["step"] == 5 and pruner.pruners[0].sparsity == 0.5
    assert_alike([weights(model), manager.state_dict(), pruner.state_dict()])


class Branching(Net):
    def __init__(self, width=8, seed=None):
        super().__init__(width, seed)
        self.rare, self.takes_branch = nn.Linear(16, 16), False

    def hidden(self, x):
        return self.rare(super().hidden(x)) if self.takes_branch else super().hidden(x)


def a_branch_that_one_rank_takes_later_is_quantized_on_both():
    four_bits = {".*": {"weight": {"bits": 4}}}
    confs = [pruning(), QuantizationAwareTrainingConfig(range_method="learned", op_type_dict=four_bits)]
    # A group without a back end for the CPU, as one of NCCL is.
    for group in (None, dist.new_group(backend="cuda:gloo")):
        model, manager = prepared(confs, model=(net := Branching()), find_unused_parameters=True)
        if group:
            assert [device.type for device in group._device_types] == ["cuda"]
            manager.techniques["quantization"].simulation.peers._team = Team(group)
        for step in range(5):
            net.takes_branch = RANK == 1 and step == 2
            train(model, manager.callbacks, [step])
            assert_alike([weights(model), manager.state_dict()])
        manager.callbacks.on_train_end()
        assert manager.model.q_config["layers"]["rare"] == "static"
        assert_alike(dict(net.state_dict()))


def a_steady_step_has_one_collective_for_ranges_and_one_for_projections():
    quantization, logits = all_three()[2], DistillationConfig(Net(12, seed=7, norm=nn.Identity))
    for confs, count in (
        (quantization, 1),
        (pruning(end_step=50, pruning_frequency=25), 0),
        (logits, 0),
        (distillation(), 1),
    ):
        model, manager = prepared(confs, model=Net(norm=nn.Identity))
        train(model, manager.callbacks, 3)
        with Collectives() as seen:
            train(model, manager.callbacks, 1)
        assert seen.counts.total() == count, seen.counts


def a_checkpoint_of_the_first_rank_resumes_exactly():
    model, manager = prepared(all_three(cache_teacher=False))
    train(model, manager.callbacks, 2, optimizer := sgd(model))
    if not RANK:
        torch.save([x.state_dict() for x in (model.module, optimizer, manager)], FOLDER / "checkpoint.pt")
    dist.barrier()
    train(model, manager.callbacks, range(2, 6), optimizer)
    for loads in (True, not RANK):
        again = prepare_compression(net := Net(seed=5), all_three(cache_teacher=False))
        saved, resumed = torch.load(FOLDER / "checkpoint.pt"), sgd(net)
        resumed.load_state_dict(saved[1])
        if loads:
            net.load_state_dict(saved[0])
            again.load_state_dict(saved[2])
        train(wrapper := DDP(net), again.callbacks, range(2, 6), resumed)
        assert_alike([weights(wrapper), again.state_dict()])
        if all(of_both(loads)):
            assert_equal([weights(wrapper), again.state_dict()], [weights(model), manager.state_dict()])


def names_match_with_or_without_the_wrappers_prefix():
    for order in ("before", "after"):
        for prefix in ("", "module.", r"^module\."):
            plain = prefix.replace("\\", "").strip("^")
            quantization = QuantizationAwareTrainingConfig(op_name_dict={f"{prefix}fc2": {"weight": {"dtype": "fp32"}}})
            teacher = DDP(Net(12, seed=7))
            confs = [pruning(op_names=[f"{prefix}fc"], excluded_op_names=[f"{prefix}fc2"]), quantization]
            model, manager = prepared([*confs, distillation(teacher, f"{plain}conv", cache_teacher=True)], order)
            train(model, manager.callbacks, 2, data=lambda step: batch(step * RANK))  # only rank 0 hits its cache
            manager.callbacks.on_train_end()
            assert list(manager.techniques["pruning"].pruners[0].masks) == ["fc1"]
            assert manager.model.q_config["layers"]["fc2"] == "float"
            assert manager.model.get_weight(f"{plain}fc2.weight") is model.module.fc2.weight


def the_state_of_an_earlier_release_with_prefixed_names_loads():
    first = prepare_pruning(DDP(Net()), pruning(pruning_type="magnitude", end_step=0))
    first.on_train_begin()
    state = copy.deepcopy(first.state_dict())
    state["pruners"][0]["masks"] = {f"module.{name}": x for name, x in state["pruners"][0]["masks"].items()}
    second = prepare_pruning(DDP(Net()), pruning(pruning_type="magnitude", end_step=0))
    second.load_state_dict(state)
    assert_equal(second.pruners[0].masks, first.pruners[0].masks)


def a_rank_that_trains_by_itself_waits_for_nobody():
    if RANK:
        with logged_warnings() as messages:
            manager = prepare_compression(model := Net(), all_three())
            train(model, manager.callbacks, 5)
            manager.callbacks.on_train_end()
            manager.save(FOLDER / "alone")
        assert (FOLDER / "alone/best_model.json").exists() and "is not kept the same across ranks" in messages[0]


def uneven_inputs_under_join_warn_and_do_not_hang():
    model, manager = prepared(QuantizationAwareTrainingConfig())
    with logged_warnings() as messages, model.join():
        train(model, manager.callbacks, 2 + RANK)
    manager.callbacks.on_train_end()
    assert "under join()" in messages[0]


def sharded_models_are_refused():
    mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
    first = lambda model: FullyShardedDataParallel(model, device_id=torch.device("cpu"))  # noqa: E731
    for shard in (first, lambda model: fully_shard(model, mesh=mesh)):
        for conf in (pruning, QuantizationAwareTrainingConfig):
            with pytest.raises(InputError, match="sharded by FSDP"):
                prepare_compression(shard(Net(seed=0)), conf())
            manager = prepare_compression(model := Net(seed=0), conf())
            model = shard(model)
            with pytest.raises(InputError, match="sharded by FSDP"):
                train(model, manager.callbacks, 1)
        with pytest.raises(InputError, match="sharded by FSDP"):
            fit(shard(Net(seed=0)), PostTrainingQuantConfig(), [batch(0)])
    manager = prepare_compression(model := fully_shard(Net(seed=0), mesh=mesh), DistillationConfig(Net(12)))
    train(model, manager.callbacks, 2)
    manager = prepare_compression(model := fully_shard(Net(seed=0), mesh=mesh), distillation())
    with pytest.raises(InputError, match="layers of different sizes needs whole parameters"):
        train(model, manager.callbacks, 1)


SCENARIOS = [
    two_ranks_end_with_identical_weights_masks_and_ranges_at_the_target,
    ranges_and_projections_follow_the_batches_of_both_ranks,
    every_criterion_and_pattern_agrees,
    zeros_from_before_the_wrapper_become_the_first_ranks,
    one_shot_pruning_learns_from_the_rows_of_both_ranks,
    accumulation_counts_optimizer_steps,
    loops_without_step_hooks_agree_while_the_first_rank_evaluates,
    a_branch_that_one_rank_takes_later_is_quantized_on_both,
    a_steady_step_has_one_collective_for_ranges_and_one_for_projections,
    a_checkpoint_of_the_first_rank_resumes_exactly,
    names_match_with_or_without_the_wrappers_prefix,
    the_state_of_an_earlier_release_with_prefixed_names_loads,
    a_rank_that_trains_by_itself_waits_for_nobody,
    uneven_inputs_under_join_warn_and_do_not_hang,
    sharded_models_are_refused,
]
