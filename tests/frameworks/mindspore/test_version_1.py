"""What a release stored must open in every later one. These files were written by `write`, and are never rewritten."""

import json
from pathlib import Path

import mindspore as ms
import numpy as np

from featherweight.mindspore import load
from featherweight.training import prepare_compression
from tests.frameworks.mindspore.networks import ONE_CONV, Residual, SimQAT, as_if_trained, decibels

FOLDER = Path(__file__).with_name("version_1")
INPUTS = ms.Tensor(np.cos(np.arange(512) ** 1.5).reshape(4, 2, 8, 8), ms.float32)


def write(folder):
    manager = prepare_compression(as_if_trained(Residual()), SimQAT(ONE_CONV | {"freeze_bn": 0}))
    manager.callbacks.on_train_begin()
    manager.model(INPUTS)
    ms.save_checkpoint(manager.model, str(folder / "training.ckpt"))
    manager.callbacks.on_train_end()
    manager.save(folder)
    (folder / "expected.json").write_text(json.dumps(manager.model(INPUTS).tolist()))


def expected():
    return np.array(json.loads((FOLDER / "expected.json").read_text()))


def test_a_saved_network_gives_its_answers():
    assert decibels(expected(), load(FOLDER, Residual())(INPUTS)) > 50


def test_a_checkpoint_of_training_converts_to_the_same():
    algorithm = SimQAT(ONE_CONV)
    assert decibels(expected(), algorithm.convert(algorithm.apply(Residual()), FOLDER / "training.ckpt")(INPUTS)) > 50
