"""What a release stored must open in every later one. These files were written by `write`, and are never rewritten."""

import json
from pathlib import Path

import torch
from torch import nn

import featherweight
from featherweight import QuantizationAwareTrainingConfig
from featherweight.training import prepare_compression
from featherweight.utils.pytorch import load
from tests.modules import answers, sqnr, train

FOLDER = Path(__file__).with_name("version_1")
INPUTS = torch.linspace(-1, 2, 4 * 2 * 9).cos().view(4, 2, 3, 3) * torch.arange(1, 5).view(4, 1, 1, 1)


def network():
    return nn.Sequential(nn.Conv2d(2, 4, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3))


def prepared(model):
    conf = QuantizationAwareTrainingConfig(op_name_dict={"4": {"weight": {"bits": 4}}}, range_method="learned")
    return prepare_compression(model, conf)


def write(folder):
    manager = prepared(model := network())
    model[4].weight.data[:, :4] = 0
    train(model, manager.callbacks, [INPUTS] * 40)
    state = manager.state_dict()
    manager.callbacks.on_train_end()
    small = featherweight.shrink(model, INPUTS)
    featherweight.Model(small).save(folder)
    (folder / "expected.json").write_text(json.dumps({"state": state, "outputs": answers(small, INPUTS)[0].tolist()}))


def test_a_saved_module_gives_its_answers():
    loaded, expected = load(FOLDER, network()), json.loads((FOLDER / "expected.json").read_text())["outputs"]
    assert loaded[0].out_channels == 3
    assert sqnr([expected], answers(loaded, INPUTS)) > 50


def test_a_managers_state_is_taken_whole():
    state, manager = json.loads((FOLDER / "expected.json").read_text())["state"], prepared(network())
    manager.load_state_dict(state)
    assert json.loads(json.dumps(manager.state_dict())) == state
