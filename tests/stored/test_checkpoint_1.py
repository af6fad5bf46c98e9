"""A checkpoint of version 1 must stay readable. These files were written by `write`, and are never rewritten."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from featherweight import InputError
from featherweight.engine.pipeline import job
from tests import graphs
from tests.faults.searches import compress, lines, stopped

FOLDER, CHECKPOINT = Path(__file__).with_name("checkpoint_1"), ".featherweight/checkpoint.jsonl"
WAVES = np.cos(np.arange(1024.0) ** 1.5).astype(np.float32)


def case():
    text = "g (float[n, 32] x) => (float[n, 24] y) { y = MatMul (x, w) }"
    return graphs.make(text, {"w": WAVES[:768].reshape(32, 24)}, {"x": WAVES[::-1].reshape(32, 32)})


def write(folder):
    stopped(case(), folder, lambda trial: trial.number == 2)


@pytest.fixture
def out(tmp_path):
    return shutil.copytree(FOLDER, tmp_path / "out")


def test_its_trials_and_its_best_model_are_taken_over(out, monkeypatch):
    header = json.loads((out / CHECKPOINT).read_text().splitlines()[0])
    monkeypatch.setattr(job, "identity_of", lambda *_: header["identity"])  # which has the release and the CPU
    report = compress(case(), out, time_limit=0.001).report
    assert [json.loads(line)["seconds"] for line in lines(FOLDER)] == [trial.seconds for trial in report.trials[:2]]
    assert report.chosen_trial == 1
    assert (out / "model.onnx").read_bytes() == next(FOLDER.rglob("*.onnx")).read_bytes()
    assert case().sqnr_of(out / "model.onnx") > 25


def test_one_of_a_later_version_is_refused(out):
    (out / CHECKPOINT).write_text('{"version": 2}\n')
    with pytest.raises(InputError, match="Upgrade"):
        compress(case(), out)
