"""Bad input exits 2, with what was expected and what was found."""

from __future__ import annotations

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.cli import models

X = np.zeros((20, models.FEATURES), np.float32)
LABELS = np.zeros(20, np.int64)


@pytest.fixture(params=["compress", "inspect", "compare"])
def command(request, cli, model):
    def run(first, data):
        outcome = cli(request.param, first, *[model] * (request.param == "compare"), "--data", data)
        assert not Path("featherweight-out").exists()
        return outcome

    return run


def test_missing_model(command, data):
    command("absent.onnx", data).assert_refused("Expected an .onnx file", "absent.onnx", "found nothing")


@pytest.mark.parametrize(
    "damage",
    [lambda whole: b"not a model\n" * 9, lambda whole: whole[: len(whole) // 2], lambda whole: b""],
    ids=["corrupt", "truncated", "empty"],
)
def test_damaged_model(command, model, data, damage):
    Path("bad.onnx").write_bytes(damage(model.read_bytes()))
    command("bad.onnx", data).assert_refused("Expected an ONNX model", "bad.onnx")


def test_model_that_the_runtime_refuses(command, model, data):
    proto = onnx.load(model)
    proto.graph.node[1].op_type = "NoSuchOperator"
    onnx.save(proto, "bad.onnx")
    command("bad.onnx", data).assert_refused("bad.onnx", "NoSuchOperator")


def test_missing_data(command, model):
    command(model, "absent.npz").assert_refused("absent.npz")


def test_damaged_data(command, model, data):
    Path("bad.npz").write_bytes(data.read_bytes()[:1000])
    command(model, "bad.npz").assert_refused("bad.npz")


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        pytest.param({"a": X, "b": X}, ["x: float32[batch, 32]", "'a', 'b'"], id="names"),
        pytest.param({"x": X[:, :5]}, ["x: float32[batch, 32]", "[20, 5]"], id="shape"),
        pytest.param({"x": X[0]}, ["x: float32[batch, 32]", "[32]"], id="rank"),
        pytest.param({"x": X.astype(np.uint8)}, ["float32", "uint8"], id="type"),
        pytest.param({"x": X + np.nan}, ["finite", "nan"], id="nan"),
        pytest.param({"x": X[:0], "label": LABELS[:0]}, ["no rows"], id="empty"),
        pytest.param({"x": X, "label": LABELS[:7]}, ["'x' has 20", "'label' has 7"], id="lengths"),
    ],
)
def test_data_that_does_not_fit(command, model, arrays, words):
    np.savez("bad.npz", **arrays)
    command(model, "bad.npz").assert_refused(*words)


@pytest.mark.parametrize("command", ["compress", "compare"], indirect=True)
@pytest.mark.parametrize("label", [17, -3])
def test_labels_out_of_range(command, model, label):
    np.savez("bad.npz", x=X, label=LABELS + label)
    command(model, "bad.npz").assert_refused(str(label), "0 to 3")


@pytest.mark.parametrize(
    "option",
    [
        ("--max-drop", "much"),
        ("--max-drop", "-1%"),
        ("--min-score", "90"),
        ("--metric", "vibes"),
        ("--metric", "absent_module:score"),
        ("--goal", "beauty"),
        ("--min-speedup", "0"),
        ("--max-size", "small"),
        ("--methods", "magic"),
        ("--keep-float", "("),
        ("--keep-float", "no_such_layer"),
        ("--plan", "absent.json"),
        ("--time-limit", "soon"),
        ("--threads", "0"),
        ("--batch", "0"),
        ("--target", "z80"),
        ("--runtime", "abacus"),
        ("--label-column", "answer"),
        ("--input-columns", "features"),
    ],
    ids=" ".join,
)
def test_bad_option_value(cli, model, data, option):
    cli("compress", model, "--data", data, *option).assert_refused(option[1])
    assert not Path("featherweight-out").exists()


def test_two_budgets(cli, model, data):
    outcome = cli("compress", model, "--data", data, "--max-drop", "1%", "--min-score", 0.9)
    outcome.assert_refused("--max-drop", "--min-score")


def test_plan_of_another_model(cli, compressed, data):
    other = models.classifier(Path("other.onnx"), layers=("a", "b", "c"))
    cli("compress", other, "--data", data, "--plan", compressed[0] / "plan.json").assert_refused("encoder")


def test_out_over_an_input(cli, model, data):
    shutil.copy(model, "model.onnx")
    cli("compress", "model.onnx", "--data", data, "--out", ".").assert_refused("overwrite", "model.onnx")
    assert Path("model.onnx").read_bytes() == model.read_bytes()


def test_out_is_a_file(cli, model, data):
    cli("compress", model, "--data", data, "--out", data).assert_refused("not a writable folder")
