from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.cli import models

FILES = {"model.onnx", "report.html", "report.json", "plan.json", "history.jsonl"}
OUT = Path("featherweight-out")


@pytest.fixture
def shrink(cli, model, data):
    """Compresses for size, which no timing can sway."""
    return lambda *options: cli("compress", model, "--data", data, "--goal", "size", "--json", *options)


def precisions(report):
    return {layer["name"]: layer["precision"] for layer in report["layers"]}


def test_writes_a_smaller_model_with_the_same_interface(compressed, model, data):
    out, _ = compressed
    assert {file.name for file in out.iterdir()} >= FILES
    before, after = onnx.load(model), onnx.load(out / "model.onnx")
    assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)
    assert after.ByteSize() < before.ByteSize() / 2
    rows = np.load(data)
    assert (models.run(out / "model.onnx", rows["x"]).argmax(1) == rows["label"]).mean() >= 0.99


def test_the_report_describes_the_files(compressed, model):
    out, _ = compressed
    report = json.loads((out / "report.json").read_text())
    assert report.keys() >= {"version", "environment", "budget", "original", "result", "speedup", "layers", "trials"}
    for side, file in (("original", model), ("result", out / "model.onnx")):
        assert report[side].keys() >= {"score", "latency_ms", "p95_ms", "bytes"}
        assert report[side]["bytes"] == file.stat().st_size
    assert report["original"]["score"] == 1
    assert report["result"]["score"] >= report["budget"]["limit"] == 0.99
    assert tuple(precisions(report)) == models.LAYERS
    history = [json.loads(line) for line in (out / "history.jsonl").read_text().splitlines()]
    assert [trial["number"] for trial in history] == [trial["number"] for trial in report["trials"]]
    assert history[report["chosen_trial"] - 1]["outcome"] == "within_budget"


def test_prints_the_closing_table(compressed):
    out, outcome = compressed
    for text in ("within budget", "Accuracy", "Latency", "Size", str(out / "report.html")):
        assert text in outcome.stdout


def test_json_is_the_report_and_nothing_else(shrink, monkeypatch):
    Path("chatty.py").write_text("def score(outputs, labels):\n    print('scoring')\n    return 1.0\n")
    monkeypatch.syspath_prepend(Path.cwd())
    outcome = shrink("--metric", "chatty:score")
    assert outcome.json() == json.loads((OUT / "report.json").read_text())
    assert "scoring" in outcome.stderr


def test_the_original_is_the_result_if_nothing_is_within_budget(shrink, model):
    report = shrink("--metric", "sqnr", "--min-score", 120).json()
    assert not report["compressed"]
    assert report["notes"]
    assert (OUT / "model.onnx").read_bytes() == model.read_bytes()


@pytest.mark.parametrize("target", [("--min-speedup", "1000"), ("--max-size", "1kB")])
def test_a_missed_target_exits_1_and_still_writes(shrink, target):
    (missed,) = shrink(*target).json(code=1)["missed"]
    assert target[0] in missed
    assert {file.name for file in OUT.iterdir()} >= FILES


def test_a_met_target_exits_0(shrink):
    assert shrink("--max-size", "30kB").json()["result"]["bytes"] <= 30_000


def test_keep_float(shrink, model):
    report = shrink("--keep-float", "^enc", "--keep-float", "w2").json()
    assert [name for name, precision in precisions(report).items() if precision == "float"] == ["encoder", "head"]
    assert "--keep-float" in report["layers"][0]["reason"]
    written = [onnx.numpy_helper.to_array(x) for x in onnx.load(OUT / "model.onnx").graph.initializer]
    kept = onnx.numpy_helper.to_array(onnx.load(model).graph.initializer[0])
    assert any(array.shape == kept.shape and array.dtype == np.float32 for array in written)


def test_a_plan_is_applied_to_retrained_weights_without_a_search(cli, shrink):
    first = shrink("--keep-float", "encoder", "--out", "first").json()
    retrained = models.classifier(Path("retrained.onnx"), seed=5)
    data = models.labelled_rows(Path("new.npz"), retrained)
    report = cli("compress", retrained, "--data", data, "--goal", "size", "--plan", "first/plan.json", "--json").json()
    assert report["compressed"]
    assert len(report["trials"]) == 1
    assert precisions(report) == precisions(first)
    rows = np.load(data)
    assert (models.run(OUT / "model.onnx", rows["x"]).argmax(1) == rows["label"]).mean() >= 0.99
