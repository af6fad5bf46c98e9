"""What the commands write, at version 1. These files were written by `write`, and are never rewritten."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file
from typer.testing import CliRunner

import featherweight
from featherweight import PostTrainingQuantConfig, quantization
from featherweight.cli import app
from featherweight.engine.core.plain import from_plain
from featherweight.engine.core.plan import Plan
from featherweight.engine.core.store import TensorStore
from featherweight.engine.report.json_report import to_json
from featherweight.engine.report.page import to_html
from featherweight.engine.report.schema import Report
from featherweight.engine.tuning.history import history_text
from featherweight.engine.tuning.kept import Kept
from featherweight.engine.tuning.trial import Trial
from featherweight.utils.utility import get_tuning_history, recover
from tests import graphs
from tests.stored.forms import keys, lost

FOLDER = Path(__file__).with_name("output_1")
WAVES = np.cos(np.arange(8192.0) ** 1.5).astype(np.float32)
ROWS = WAVES[::-1].reshape(512, 16)


def case():
    """Half of its neurons repeat the others, and so can be cut."""
    text = (
        "g (float[n, 16] x) => (float[n, 16] y) { up = MatMul (x, v) \n active = Relu (up) \n y = MatMul (active, w) }"
    )
    weights = {"v": np.tile(WAVES[:512].reshape(16, 32), 2), "w": WAVES[512:1536].reshape(64, 16)}
    return graphs.make(text, weights, {"x": ROWS})


def printed(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def run_commands(*options):
    """In the working directory."""
    np.savez("rows.npz", x=ROWS)
    given = case().save(Path(), "float.onnx"), "--data", "rows.npz"
    printed("compress", *given, "--goal", "size", "--min-score", 25, "--out", "out", *options)
    Path("out/inspect.json").write_text(printed("inspect", *given))
    Path("out/compare.json").write_text(printed("compare", given[0], "out/model.onnx", *given[1:]))


def tuned(*scores):
    remaining = list(scores)
    loader = featherweight.data.DataLoader("onnxruntime", [(row, 0) for row in ROWS[:32]], batch_size=8)
    return quantization.fit(case().proto, PostTrainingQuantConfig(), loader, eval_func=lambda _: remaining.pop(0))


def write(folder):
    run_commands("--methods", "all")
    shutil.copytree("out", folder, ignore=shutil.ignore_patterns("*.html", "frontier"))
    featherweight.set_workspace(folder / "workspace")
    tuned(1.0, 0.5, 1.0).save(folder / "workspace.onnx")


def read(path):
    text = path.read_text("utf-8")
    return [json.loads(line) for line in text.splitlines()] if path.suffix == ".jsonl" else json.loads(text)


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    """The same commands, with the stored plan."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("today"))
        run_commands("--plan", FOLDER / "plan.json")
    return folder / "out"


def test_the_plan_makes_the_same_model(today):
    recipe = read(FOLDER / "plan.json")["recipe"]
    assert recipe["cuts"] and not lost(recipe, read(today / "plan.json")["recipe"])
    assert read(today / "report.json")["compressed"]
    assert graphs.Case(FOLDER / "model.onnx", {"x": ROWS[:64]}).sqnr_of(today / "model.onnx") > 25


def test_the_plan_and_its_arrays_are_read_whole(tmp_path):
    store = TensorStore(tmp_path / "store")
    kept = Kept.of(FOLDER, [FOLDER / "model.onnx"], [FOLDER / "plan.json", FOLDER / "plan.safetensors"])
    plan = kept.read_plan(FOLDER, store)[0]
    assert plan == Plan.load(FOLDER / "plan.json") and plan.tensor_keys
    plan.save(tmp_path / "plan.json", store)
    assert not lost(read(FOLDER / "plan.json"), read(tmp_path / "plan.json"))
    assert not lost(load_file(FOLDER / "plan.safetensors"), load_file(tmp_path / "plan.safetensors"))


def test_the_report_and_the_history_are_read_whole():
    report = from_plain(Report, stored := read(FOLDER / "report.json"))
    assert not lost(stored, json.loads(to_json(report)))
    assert all(method in to_html(report) for method in stored["methods"])
    lines = read(FOLDER / "history.jsonl")
    written = history_text(from_plain(Trial, line) for line in lines)
    assert len(lines) > 1 and not lost(lines, [json.loads(line) for line in written.splitlines()])


@pytest.mark.parametrize("name", ["inspect.json", "compare.json"])
def test_what_the_commands_print_has_every_key_that_it_had(today, name):
    assert keys(read(FOLDER / name)) - keys(read(today / name)) == set()


def test_a_workspace_is_read_recovered_and_resumed(tmp_path, workspace):
    (run,) = get_tuning_history(FOLDER / "workspace")
    assert [trial["tune_result"][0] for trial in run["history"]] == [0.5, 1.0]
    stored = graphs.Case(FOLDER / "workspace.onnx", {"x": ROWS[:8]})
    assert stored.sqnr_of(recover(case().proto, FOLDER / "workspace", 1).model) == 200
    featherweight.set_resume_from(shutil.copytree(FOLDER / "workspace", tmp_path / "old"))
    assert stored.sqnr_of(tuned().model) == 200
    deployed = (yaml.safe_load((x / "deploy.yaml").read_text()) for x in (FOLDER / "workspace", workspace))
    assert not lost(*deployed)
