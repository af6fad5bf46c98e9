"""The demo's own part. The download and the export are left to `make demo`."""

from __future__ import annotations

from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest

from featherweight.engine.report.schema import CutSummary
from featherweight.engine.tuning import timing
from tests.engine.report import samples

demo = import_module("featherweight.cli.demo")  # the package's attribute of this name is the command


@pytest.fixture
def tiny_demo(monkeypatch, model, data):
    monkeypatch.setattr(demo, "MODEL", str(model))
    monkeypatch.setattr(demo, "REVIEWS", data)
    monkeypatch.setattr(timing, "_MOST_ROUNDS", 20)


def test_the_reviews_ship_with_the_package():
    reviews = demo.REVIEWS.read_text("utf-8").splitlines()
    assert len(set(reviews)) == len(reviews) > 400


def test_ends_with_the_command_for_ones_own_model(cli, tiny_demo):
    outcome = cli("demo")
    assert outcome.code == 0, outcome.stderr
    assert "Agreement" in outcome.stdout
    assert "data is small" in outcome.stdout
    assert "cuts that save" in outcome.stderr
    assert "compress model.onnx --data" in outcome.stdout.splitlines()[-1]
    assert Path("featherweight-demo/report.html").is_file()


def test_says_what_the_cuts_added():
    report = samples.typical()
    assert "has no cuts" in demo._what_cuts_added(report)
    trials = [replace(x, recipe={"cuts": {"down": 16}}) if x.number == 5 else x for x in report.trials]
    report = replace(report, trials=trials, cuts=[CutSummary("down", "neurons", 16, 64)])
    assert demo._what_cuts_added(report) == "Speed-up: 2.51× without cuts, and 3.15× with them."


def test_json(cli, tiny_demo):
    budget = cli("demo", "--json", "--out", "here").json()["budget"]
    assert (budget["metric"], budget["limit"]) == ("agreement", 0.98)
    assert Path("here/model.onnx").is_file()
