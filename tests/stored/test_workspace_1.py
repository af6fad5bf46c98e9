"""A history and a half-precision module at version 1. These files were written by `write`, and are never rewritten."""

import shutil
from pathlib import Path

import torch
from torch import nn

import featherweight
from featherweight import MixedPrecisionConfig, mix_precision
from featherweight.utils.utility import get_tuning_history, recover

FOLDER = Path(__file__).with_name("workspace_1")
INPUTS = torch.linspace(-1, 2, 4 * 6).cos().view(4, 6)


def network():
    model = nn.Sequential(nn.Linear(6, 4), nn.ReLU(), nn.Linear(4, 3))
    for weight in model.parameters():
        weight.data = (torch.arange(weight.numel()) * 37 % 11 / 7 - 0.6).view_as(weight)
    return model


def tuned(*scores):
    remaining = list(scores)
    return mix_precision.fit(network(), MixedPrecisionConfig(example_inputs=INPUTS), lambda model: remaining.pop(0))


def write(folder):
    featherweight.set_workspace(folder)
    tuned(1.0, 0.5, 0.995)


def test_its_trials_are_read_and_recovered():
    (run,) = get_tuning_history(FOLDER)
    assert [trial["tune_result"][0] for trial in run["history"]] == [0.5, 0.995]
    recovered = recover(network(), FOLDER, 0)
    assert recovered[0].weight.dtype == recovered[2].weight.dtype == torch.bfloat16
    torch.testing.assert_close(recovered(INPUTS), network()(INPUTS), atol=0.02, rtol=0.02)


def test_it_is_resumed_without_a_trial(tmp_path):
    featherweight.set_resume_from(shutil.copytree(FOLDER, tmp_path / "old"))
    assert torch.equal(tuned()(INPUTS), recover(network(), FOLDER, 1)(INPUTS))
