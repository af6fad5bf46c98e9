from __future__ import annotations

import json
import os
from dataclasses import dataclass

import pytest
from typer.testing import CliRunner

from featherweight.cli import app

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # the builders import the runtime before the engine does

from tests.cli import models


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str

    def json(self, code=0):
        """Fails if standard output holds anything but one JSON document."""
        assert self.code == code, self.stderr
        return json.loads(self.stdout)

    def assert_refused(self, *words):
        assert self.code == 2, self.stdout + self.stderr
        assert not self.stdout
        assert "Traceback" not in self.stderr
        message = self.stderr.partition("Error: ")[2]
        assert message
        for word in words:
            assert word in message


@pytest.fixture(scope="session")
def cli():
    """Runs a command in this process. An exception that would be a traceback fails the test."""

    def run(*arguments) -> Outcome:
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        return Outcome(result.exit_code, result.stdout, result.stderr)

    return run


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return models.classifier(tmp_path_factory.mktemp("model") / "model.onnx")


@pytest.fixture(scope="session")
def data(model):
    return models.labelled_rows(model.with_name("rows.npz"), model)


@pytest.fixture(scope="session")
def compressed(cli, model, data, tmp_path_factory):
    """The output folder of one run, and what it printed."""
    out = tmp_path_factory.mktemp("out")
    outcome = cli("compress", model, "--data", data, "--goal", "size", "--out", out)
    assert outcome.code == 0, outcome.stderr
    return out, outcome
