"""What only a real process shows: signals, imports and the entry point."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import featherweight
from tests.cli import models

# The program, with a SIGINT as soon as a method of the engine has returned from a given call.
INTERRUPTED = """
import signal
from featherweight.cli import main
from featherweight.engine.tuning.history import History
from featherweight.engine.tuning.judge import PairedJudge

def interrupting(self, argument, method={method}):
    result = method(self, argument)
    if {condition}:
        signal.raise_signal(signal.SIGINT)
    return result

{method} = interrupting
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
main()
"""


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=120)


def interrupted(model, data, method, condition="True"):
    program = INTERRUPTED.format(method=method, condition=condition)
    return python("-c", program, "compress", model, "--data", data, "--goal", "size", "--out", "out", "--json")


def test_ctrl_c_keeps_the_best_verified_model(model, data):
    process = interrupted(model, data, "History.add", "argument.outcome == 'within_budget'")
    assert process.returncode == 0, process.stderr
    report = json.loads(process.stdout)
    assert report["compressed"]
    assert any("interrupted" in note for note in report["notes"])
    assert Path("out/model.onnx").stat().st_size == report["result"]["bytes"] < model.stat().st_size
    rows = np.load(data)
    assert (models.run(Path("out/model.onnx"), rows["x"]).argmax(1) == rows["label"]).mean() >= 0.99


def test_ctrl_c_before_the_search_exits_1_quietly(model, data):
    process = interrupted(model, data, "PairedJudge.baseline")
    assert (process.returncode, process.stdout) == (1, "")
    assert "Traceback" not in process.stderr
    assert not Path("out").exists()


def test_bad_input_is_one_line(data):
    process = python("-m", "featherweight", "compress", "absent.onnx", "--data", data)
    assert (process.returncode, process.stdout) == (2, "")
    assert len(process.stderr.splitlines()) == 1


@pytest.mark.parametrize("module", ["featherweight", "featherweight.cli"])
def test_importing_loads_no_framework(module):
    process = python("-c", f"import sys, {module}; print(*sys.modules)")
    assert process.returncode == 0, process.stderr
    assert not {"numpy", "onnx", "onnxruntime", "torch"} & set(process.stdout.split())


def test_version():
    assert python("-m", "featherweight", "--version").stdout == f"featherweight {featherweight.__version__}\n"
