import copy
import gc
import pickle

import pytest
import torch
from torch.nn import functional

from featherweight.compression.pruner import prepare_pruning
from featherweight.config import WeightPruningConfig
from tests.doors.pruning_loop import batch, network, warnings_in, zeros


def config(**options):
    return WeightPruningConfig(**{"target_sparsity": 0.5, "pruning_scope": "local"} | options)


def train(model, optimizer, steps):
    for step in range(steps):
        # Two calls before one backward pass, which a late change of the weights would break.
        (model(batch(step)).square().mean() + model(batch(-step)).square().mean()).backward()
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize(
    "options",
    [
        {"end_step": 3},
        {"pruning_type": "sparse_gpt"},
        {"pruning_type": "magnitude", "pattern": "1xchannel", "coupled": True},
    ],
)
def test_a_plain_loop_prunes(options, caplog):
    model, save = network(), torch.save
    optimizer = torch.optim.Adam(model.parameters())
    pruning = prepare_pruning(model, config(**options), optimizer)
    train(model, optimizer, 5)
    assert (pruning.pruners[0].step, pruning.pruners[0].sparsity) == (5, 0.5)
    assert zeros(model[4].weight) >= 0.5
    pruning.on_train_end()
    assert torch.save is save
    assert not model._forward_pre_hooks
    assert not warnings_in(caplog)


def test_copies_and_hooks_called_by_hand_drive_nothing():
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    pruning = prepare_pruning(model, config(pruning_type="magnitude"), optimizer)
    copy.deepcopy(model)(batch(0))
    pickle.loads(pickle.dumps(model))(batch(0))
    pruning.on_after_optimizer_step()
    assert (pruning.pruners[0].step, zeros(model[4].weight)) == (0, 0)
    pruning.on_train_end()


def test_a_plain_loop_that_stops_short_is_reported(caplog):
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    prepare_pruning(model, config(start_step=9, end_step=9), optimizer)
    train(model, optimizer, 2)
    del optimizer
    gc.collect()
    assert "reached 0.0% sparsity" in warnings_in(caplog)


@pytest.mark.parametrize("pattern", ["1x1", "2:4"])
def test_sparse_gpt_beats_magnitude_without_training(pattern):
    loader, errors = [(batch(step, (100, 4, 4, 4)), 0) for step in range(10)], {}
    for kind in ("sparse_gpt", "magnitude"):
        model = network().eval()
        prepare_pruning(model, config(pruning_type=kind, pattern=pattern), dataloader=loader).on_train_end()
        assert zeros(model[0].weight, model[4].weight) == 0.5
        errors[kind] = functional.mse_loss(model(batch(99)), network().eval()(batch(99))).item()
    assert errors["sparse_gpt"] < 0.7 * errors["magnitude"]


def test_retrain_free_drops_the_columns_that_the_loss_ignores():
    model, loader = network(), [(batch(step), torch.arange(8) % 4) for step in range(3)]
    model[4].bias.data = torch.tensor([-99.0, 9.0]).repeat(32)
    before = copy.deepcopy(model.state_dict())
    conf = config(pruning_type="retrain_free", pattern="channelx1", op_names=["6"])
    with pytest.raises(ValueError, match="Pass loss_func"):
        prepare_pruning(model, conf, dataloader=loader)
    prepare_pruning(model, conf, dataloader=loader, loss_func=functional.cross_entropy)
    before["6.weight"][:, ::2] = 0
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training
    assert all(x.grad is None for x in model.parameters())
