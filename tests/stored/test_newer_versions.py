"""Of a later version nothing is known but the key `version`, and that must be enough to say what is wrong."""

import shutil

import pytest
import torch

import featherweight
from featherweight import InputError
from featherweight.utils.pytorch import load
from featherweight.utils.utility import get_tuning_history, recover
from tests.stored import test_output_1 as output
from tests.stored import test_training_1 as training

LATER, LATER_TEXT = {"version": 1000}, '{"version": 1000}\n'


def refused():
    return pytest.raises(InputError, match=r"has version 1000; this release reads \d+\. Upgrade featherweight\.")


def test_a_plan(tmp_path):
    (tmp_path / "plan.json").write_text(LATER_TEXT)
    with refused():
        featherweight.compress(output.case().proto, output.ROWS, plan=tmp_path / "plan.json")


def test_a_checkpoint_of_the_search(tmp_path):
    (file := tmp_path / ".featherweight/checkpoint.jsonl").parent.mkdir()
    file.write_text(LATER_TEXT)
    with refused():
        featherweight.compress(output.case().proto, output.ROWS, out=tmp_path, resume=True)
    assert file.read_text() == LATER_TEXT


def test_a_workspace(tmp_path):
    (tmp_path / "history.snapshot").write_text(LATER_TEXT)
    featherweight.set_resume_from(tmp_path)
    for opening in (
        output.tuned,
        lambda: get_tuning_history(tmp_path),
        lambda: recover(output.case().proto, tmp_path, 0),
    ):
        with refused():
            opening()


@pytest.mark.parametrize("name", ["int8", "float"])
def test_a_saved_module(name, tmp_path):
    folder = shutil.copytree(training.FOLDER / name, tmp_path / name)
    (folder / "best_model.json").write_text(LATER_TEXT)
    with refused():
        load(folder, training.network())


@pytest.mark.parametrize("key", ["featherweight_plan", "featherweight_half_precision"])
def test_a_state_dict(key):
    plan = torch.tensor(list(LATER_TEXT.encode()), dtype=torch.uint8)
    with refused():
        load(training.network().state_dict() | {key: plan}, training.network())


@pytest.mark.parametrize("part", [None, "quantization", "pruning", "distillation"])
def test_a_checkpoint_of_training(part):
    state = training.read("checkpoint.pt")[2]
    with refused():
        training.prepared()[2].load_state_dict(state | {part: LATER} if part else LATER)
