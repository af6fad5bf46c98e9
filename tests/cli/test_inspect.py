from __future__ import annotations

import re
from pathlib import Path

import numpy as np
import pytest

from tests.cli import models


def test_accounts_for_the_time_and_the_bytes(cli, model):
    found = cli("inspect", model, "--json", "--batch", 3).json()
    assert found["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["batch", 32], "timed_shape": [3, 32]}]
    assert found["synthetic_inputs"]
    assert (found["integer_kernels"], found["float_kernels"]) == (0, 3)
    assert sum(group["time_share"] for group in found["kernels"]) == pytest.approx(1)
    weights = sum(layer["parameters"] for layer in found["layers"])
    assert found["storage"] == [{"op": "MatMul", "dtype": "float32", "count": 3, "bytes": 4 * weights}]
    assert found["bytes"] == model.stat().st_size
    modes = {layer["name"]: layer["modes"] for layer in found["layers"]}
    assert modes == {name: ["static", "dynamic", "weight_only"] for name in models.LAYERS}


def test_says_when_it_made_the_inputs_up(cli, model, data):
    assert "made up" in cli("inspect", model).stdout
    assert "made up" not in cli("inspect", model, "--data", data).stdout


def test_restrictions_and_rewrites(cli):
    found = cli("inspect", models.text_model(Path("text.onnx")), "--json").json()
    assert [port["timed_shape"] for port in found["inputs"]] == [[1, 64], [1, 64]]
    embedding = found["layers"][0]
    assert (embedding["name"], embedding["modes"]) == ("embedding", ["weight_only"])
    assert embedding["restriction"]
    assert list(found["rewrites"]) == ["merge_products"]


def test_a_quantized_model(cli, compressed):
    found = cli("inspect", compressed[0] / "model.onnx", "--json").json()
    assert (found["integer_kernels"], found["float_kernels"]) == (3, 0)
    assert found["storage"][0]["dtype"] == "int8"
    assert [layer["modes"] for layer in found["layers"]] == [[], [], []]
    assert "already runs in integers" in " ".join(cli("inspect", compressed[0] / "model.onnx").stdout.split())


def test_a_fixed_batch_is_the_default(cli):
    model = models.classifier(Path("fixed.onnx"), batch=5)
    assert cli("inspect", model, "--json").json()["environment"]["batch"] == 5
    cli("inspect", model, "--batch", 2).assert_refused("exactly 5")


def test_asks_for_data_if_made_up_inputs_do_not_run(cli):
    model = models.picky_model(Path("picky.onnx"))
    cli("inspect", model).assert_refused("--data")
    np.savez("rows.npz", x=np.ones((4, 7), np.float32))
    assert cli("inspect", model, "--data", "rows.npz").code == 0


def test_all_lists_every_layer(cli):
    names = [f"layer{index}" for index in range(14)]
    nodes = [models.helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"], name=x) for i, x in enumerate(names)]
    constants = {f"w{index}": np.full((8, 8), index, np.float32) for index in range(14)}
    ends = [models.tensor("x0", ["batch", 8])], [models.tensor("x14", ["batch", 8])]
    model = models.save(Path("deep.onnx"), nodes, *ends, constants)
    short = cli("inspect", model).stdout
    assert "--all" in short
    assert len(re.findall(r"layer\d+", short)) < 14
    assert re.findall(r"layer\d+", cli("inspect", model, "--all").stdout) == names


def test_names_stay_whole_and_plain(cli):
    names = ("[bold]a[/bold]:smile:", "b\x1b[2J", "block/" * 20)
    printed = cli("inspect", models.classifier(Path("odd.onnx"), layers=names)).stdout
    assert names[0] in printed
    assert "\x1b" not in printed
    assert names[2] in printed
