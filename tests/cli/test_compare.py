from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.cli import models


@pytest.fixture
def ruined():
    return models.classifier(Path("ruined.onnx"), seed=9)


def test_scores_each_model_against_the_original(cli, model, data, compressed, ruined):
    quantized = compressed[0] / "model.onnx"
    standings = cli("compare", model, quantized, ruined, "--data", data, "--json").json()
    original, (good, bad) = standings["original"], standings["others"]
    assert (original["score"], original["speedup"], original["integer_kernels"]) == (1, 1, 0)
    rows = np.load(data)
    assert good["score"] == (models.run(quantized, rows["x"]).argmax(1) == rows["label"]).mean()
    assert good["interval"][0] <= good["score"] <= good["interval"][1]
    assert (good["within_budget"], good["rows"], good["integer_kernels"]) == (True, 200, 3)
    assert good["bytes"] == quantized.stat().st_size
    assert (bad["model"], bad["within_budget"], bad["stopped_early"]) == ("ruined.onnx", False, True)
    assert bad["rows"] < 200


def test_the_table_marks_an_estimate(cli, model, data, ruined):
    printed = " ".join(cli("compare", model, model, ruined, "--data", data).stdout.split())
    assert "Within budget yes NO" in printed
    assert "Model 2 was stopped early" in printed


def test_a_stated_budget_decides_the_exit_code(cli, model, data, ruined):
    assert cli("compare", model, model, "--data", data, "--max-drop", "1%").code == 0
    assert cli("compare", model, model, ruined, "--data", data, "--max-drop", "1%").code == 1
    assert cli("compare", model, ruined, "--data", data, "--min-score", 0.9).code == 1


def test_without_labels_it_measures_noise(cli, model, data, compressed):
    np.savez("bare.npz", x=np.load(data)["x"])
    standings = cli("compare", model, compressed[0] / "model.onnx", "--data", "bare.npz", "--json").json()
    assert standings["budget"]["metric"] == "sqnr"
    assert 20 < standings["others"][0]["score"] < 70


def test_a_fixed_batch_in_another_model_sets_the_batch(cli, model, data):
    standings = cli("compare", model, models.classifier(Path("b.onnx"), batch=3), "--data", data, "--json").json()
    assert (standings["environment"]["batch"], standings["others"][0]["score"]) == (3, 1)


@pytest.mark.parametrize(
    ("difference", "words"),
    [
        ({"names": ("pixels", "logits")}, ["inputs x:", "found pixels:"]),
        ({"names": ("x", "scores")}, ["outputs logits:", "found scores:"]),
        ({"classes": 6}, ["[batch, 4]", "[batch, 6]"]),
    ],
)
def test_another_interface_is_refused_before_any_scoring(cli, model, data, difference, words):
    outcome = cli("compare", model, model, models.classifier(Path("other.onnx"), **difference), "--data", data)
    outcome.assert_refused("other.onnx", *words)
    assert "Scoring" not in outcome.stderr


def test_a_difference_behind_a_free_axis_is_refused_too(cli, model, data):
    other = onnx.load(models.classifier(Path("other.onnx"), classes=6))
    other.graph.output[0].type.tensor_type.shape.dim[1].dim_param = "classes"
    onnx.save(other, "other.onnx")
    outcome = cli("compare", model, "other.onnx", "--data", data)
    outcome.assert_refused("[1, 4]", "[1, 6]", "other.onnx")
    assert "Scoring" not in outcome.stderr
