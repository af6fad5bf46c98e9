"""`--runtime openvino`."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from featherweight.engine.backends.openvino.library import openvino
from featherweight.engine.tuning import timing
from tests import graphs


@pytest.fixture(autouse=True)
def _short_races(monkeypatch):
    monkeypatch.setattr(timing, "_MOST_ROUNDS", 20)


def test_a_search_cuts_and_quantizes_for_it_and_compare_agrees(cli):
    case = graphs.redundant_encoder(300)
    model = case.save(Path())
    np.savez("rows.npz", **case.rows)
    options = "--data", "rows.npz", "--min-score", 22, "--runtime", "openvino", "--json"
    searching = "--eval-data", "rows.npz", "--goal", "size", "--methods", "quantize,prune", "--out", "out"
    report = cli("compress", model, *searching, *options).json()
    assert report["environment"]["runtime"] == "openvino"
    assert report["environment"]["versions"]["openvino"] == openvino().__version__
    assert "last layer on the selected token only" in report["methods"]  # it is exact, though not in 16 bits
    assert {"layer": "down", "kind": "neurons", "kept": 32, "units": 64} in report["cuts"]
    assert {layer["precision"] for layer in report["layers"] if layer["op"] != "Gather"} == {"static"}
    assert {node.domain for node in onnx.load("out/model.onnx").graph.node} == {""}
    precision = report["environment"]["runtime_settings"]["float precision"]
    assert f"OpenVINO, with its defaults: float precision {precision}" in Path("out/report.html").read_text("utf-8")

    standings = cli("compare", model, "out/model.onnx", *options).json()
    assert standings["environment"]["runtime"] == "openvino"
    assert standings["others"][0]["score"] == pytest.approx(report["result"]["score"], abs=1e-3)
    assert standings["others"][0]["integer_kernels"] == report["result"]["integer_kernels"] > 0


def test_a_plan_for_the_other_runtime_is_refused(cli, model, data, compressed):
    outcome = cli("compress", model, "--data", data, "--plan", compressed[0] / "plan.json", "--runtime", "openvino")
    outcome.assert_refused("made for ONNX Runtime", "dynamic int8")


@pytest.mark.parametrize("command", ["compress", "compare"])
def test_without_the_package(cli, model, data, monkeypatch, command):
    openvino.cache_clear()
    monkeypatch.setitem(sys.modules, "openvino", None)
    outcome = cli(command, model, *[model] * (command == "compare"), "--data", data, "--runtime", "openvino")
    outcome.assert_refused("featherweight[openvino]")
