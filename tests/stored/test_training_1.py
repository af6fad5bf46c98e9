"""A checkpoint of all three techniques, at version 1. These files were written by `write`, and are never rewritten."""

from pathlib import Path

import torch
from torch import nn

import featherweight
from featherweight import config
from featherweight.training import prepare_compression
from featherweight.utils.pytorch import load
from tests.modules import sqnr
from tests.stored.forms import lost

FOLDER = Path(__file__).with_name("training_1")
INPUTS = (torch.arange(16 * 8) ** 1.5).cos().view(16, 8)


def network(width=8):
    model = nn.Sequential(nn.Linear(8, width), nn.ReLU(), nn.Linear(width, 4))
    for weight in model.parameters():
        weight.data = (torch.arange(weight.numel()) ** 1.3).cos().view_as(weight) / 2
    return model


def prepared():
    """The teacher is wider, so the checkpoint has a projection."""
    criterion = config.IntermediateLayersKnowledgeDistillationLossConfig([["0"]], add_origin_loss=True)
    pruning = config.WeightPruningConfig(target_sparsity=0.5, pattern="1x1", end_step=6)
    confs = [config.QuantizationAwareTrainingConfig(), pruning, config.DistillationConfig(network(12), criterion)]
    manager = prepare_compression(model := network(), confs)
    manager.callbacks.on_train_begin()
    return model, torch.optim.SGD(model.parameters(), 0.01, 0.9), manager


def train(model, optimizer, manager, steps):
    for step in steps:
        manager.callbacks.on_step_begin(step)
        optimizer.zero_grad()
        output = model(INPUTS)
        manager.callbacks.on_after_compute_loss(INPUTS, output, output.square().mean()).backward()
        manager.callbacks.on_before_optimizer_step()
        optimizer.step()
        manager.callbacks.on_after_optimizer_step()
        manager.callbacks.on_step_end()


def finished(model, optimizer, manager):
    train(model, optimizer, manager, range(4, 8))
    manager.callbacks.on_train_end()
    return model.eval()


def write(folder):
    folder.mkdir()
    train(*(owners := prepared()), range(4))
    torch.save([owner.state_dict() for owner in owners], folder / "checkpoint.pt")
    model = finished(*owners)
    owners[2].save(folder / "int8")
    featherweight.Model(network()).save(folder / "float")
    torch.save({"state": model.state_dict(), "outputs": model(INPUTS).detach()}, folder / "finished.pt")


def read(name):
    return torch.load(FOLDER / name, weights_only=True)


def test_the_checkpoint_is_taken_whole_and_training_ends_as_it_did():
    owners, states = prepared(), read("checkpoint.pt")
    assert {"quantization", "pruning", "distillation"} < states[2].keys() and states[2]["distillation"]["projections"]
    for owner, state in zip(owners, states, strict=True):
        owner.load_state_dict(state)
    assert not lost(states, [owner.state_dict() for owner in owners])
    assert sqnr([read("finished.pt")["outputs"]], [finished(*owners)(INPUTS).detach()]) > 35


def test_a_saved_folder_and_a_state_dict_give_their_answers():
    expected = read("finished.pt")
    for saved in (FOLDER / "int8", expected["state"]):
        assert sqnr([expected["outputs"]], [load(saved, network())(INPUTS).detach()]) > 50


def test_a_saved_float_model_has_its_weights():
    other = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 4))
    torch.testing.assert_close(load(FOLDER / "float", other).state_dict(), network().state_dict())
