"""`--resume`."""

import json
import time
from dataclasses import replace

import numpy as np
import onnx
import pytest
from PIL import Image

import featherweight
from featherweight.engine.tuning import choose_cuts, deeper_cuts
from featherweight.engine.tuning.workbench import Workbench
from tests import graphs
from tests.faults.searches import Killed, Watcher, compress, files_in, lines, passed, path_of, stopped

CHECKPOINT = ".featherweight/checkpoint.jsonl"


def scoring(watcher):
    return watcher.tasks.count("Scoring a candidate")


def test_a_run_that_is_killed_after_every_trial_takes_the_path_of_a_whole_one(tmp_path, monkeypatch):
    def kernels(self, artifact, kernels=Workbench.kernels):
        return [replace(kernel, milliseconds=1.0) for kernel in kernels(self, artifact)]

    monkeypatch.setattr(Workbench, "kernels", kernels)  # their times break ties
    case, watcher, seen = graphs.mlp(), Watcher(), []
    whole = compress(case, tmp_path / "whole", min_score=40, progress=(first := Watcher()))
    assert {"probed", "within_budget"} < {trial.outcome for trial in whole.report.trials}
    for _ in whole.report.trials:
        before, seen = seen, stopped(case, tmp_path / "out", lambda trial: True, min_score=40, progress=watcher)
        assert seen[:-1] == before
    resumed = compress(case, tmp_path / "out", min_score=40, progress=watcher)
    assert lines(tmp_path / "out") == seen
    assert path_of(seen) == path_of(lines(tmp_path / "whole"))
    assert scoring(watcher) == scoring(first)
    assert watcher.tasks.count("Measuring each layer's harm") == 1
    assert resumed.model == whole.model
    assert (resumed.report.result.interval, resumed.report.changed_rows, resumed.report.chosen_trial) == (
        whole.report.result.interval,
        whole.report.changed_rows,
        whole.report.chosen_trial,
    )
    assert [x.sqnr_db for x in resumed.report.layers] == [x.sqnr_db for x in whole.report.layers]


def test_no_race_is_run_again_though_it_would_now_come_out_otherwise(tmp_path, monkeypatch):
    def racing(speedup):
        def race(self, *artifacts, seconds=0, race=Workbench.race):
            return [replace(timing, speedup=speedup if i else 1.0) for i, timing in enumerate(race(self, *artifacts))]

        return race

    case, slow, fast = graphs.encoder(), racing(0.5), racing(2.0)
    monkeypatch.setattr(Workbench, "race", fast)
    seen = stopped(case, tmp_path, passed, goal="speed")
    assert "kept" in " ".join(seen)
    monkeypatch.setattr(Workbench, "race", slow)
    report = compress(case, tmp_path, goal="speed").report
    assert lines(tmp_path)[: len(seen)] == seen
    assert {json.dumps(trial.recipe["rewrites"]) for trial in report.trials[len(seen) - 1 :]} == {
        json.dumps(json.loads(seen[-1])["recipe"]["rewrites"])
    }


def test_a_finished_run_is_left_as_it_is_and_gives_its_result(tmp_path):
    case, out, watcher = graphs.redundant_encoder(900), tmp_path / "out", Watcher()
    first = compress(case, out, methods="prune")
    before = files_in(out)
    assert first.report.frontier
    assert [name for name in before if name.startswith(".")] == [CHECKPOINT]
    again = compress(case, out, methods="prune", progress=watcher)
    assert watcher.tasks == ["Hashing the model and the data"]
    assert files_in(out) == before
    assert (again.model, again.plan, again.report.result) == (first.model, first.plan, first.report.result)
    again.save(tmp_path / "copy")
    assert files_in(tmp_path / "copy") | {CHECKPOINT: before[CHECKPOINT]} == before


def test_cuts_and_distillation_are_not_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr(choose_cuts, "_MOST_CANDIDATES", 1)
    monkeypatch.setattr(deeper_cuts, "_MOST_ROUNDS", 1)
    case, options = graphs.mlp(rows=800), {"methods": "prune,distill", "min_score": 11}
    seen = stopped(case, tmp_path, lambda trial: "cuts" in trial.recipe, **options)

    def verify(self, candidate, verify=Workbench.verify):
        if candidate.recipe.distilled:
            raise Killed
        return verify(self, candidate)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Workbench, "verify", verify)
        compress(case, tmp_path, progress=(second := Watcher()), **options)
    assert "Distilling" in second.tasks
    assert "Measuring each cut's harm" not in second.tasks and not scoring(second)
    result = compress(case, tmp_path, progress=(third := Watcher()), **options)
    assert not {"Distilling", "Repairing cuts", "Observing what to cut"} & set(third.tasks)
    assert lines(tmp_path)[:-1] == seen and result.report.trials[-1].recipe["distilled"]
    assert case.sqnr_of(result.model) > 11


def other_weights(case, folder):
    (folder / "w.bin").write_bytes((folder / "w.bin").read_bytes()[:-4] + np.float32(0.5).tobytes())
    return {}


def other_row(case, folder):
    case.rows["x"][-1, -1] += 1
    return {}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (other_weights, "the model"),
        (other_row, "the data"),
        (lambda *_: {"min_score": 20}, "the budget"),
        (lambda *_: {"keep_float": "first"}, "--keep-float"),
        (lambda *_: {"batch": 2}, "--batch"),
    ],
)
def test_a_change_is_named_and_the_search_starts_afresh(tmp_path, change, words):
    case, model = graphs.mlp(), tmp_path / "m.onnx"
    onnx.save(graphs.mlp().proto, model, save_as_external_data=True, location="w.bin", size_threshold=0)
    seen = stopped(case, tmp_path / "out", passed, model=model)
    report = compress(case, tmp_path / "out", model=model, **change(case, tmp_path)).report
    assert f"since {words} changed" in report.notes[-1]
    assert not set(seen) & set(lines(tmp_path / "out"))


def test_a_changed_image_is_noticed_among_those_that_are_not_decoded(tmp_path):
    text = "g (float[n, 3, 8, 8] x) => (float[n, 16] y) { flat = Flatten (x) \n y = MatMul (flat, w) }"
    case, rng = graphs.make(text, {"w": (192, 16)}, {"x": (1, 3, 8, 8)}), np.random.default_rng(0)
    (images := tmp_path / "images").mkdir()

    def draw(number):
        Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).save(images / f"{number}.png")

    def notes():
        compress(case, tmp_path / "out", data=images, mean=0, std=1, progress=(watcher := Watcher()))
        return " ".join(watcher.notes)

    for number in range(200):
        draw(number)
    assert "Nothing was saved" in notes()
    assert "is finished" in notes()
    draw(7)
    assert "the data changed" in notes()


@pytest.mark.parametrize("damage", [lambda x: x.unlink(), lambda x: x.write_bytes(x.read_bytes()[:-1] + b"?")])
def test_a_damaged_model_is_not_taken_for_the_one_that_was_verified(tmp_path, damage):
    case = graphs.mlp()
    compress(case, tmp_path)
    damage(tmp_path / "model.onnx")
    assert "changed or deleted" in compress(case, tmp_path).report.notes[-1]
    assert case.sqnr_of(tmp_path / "model.onnx") > 25


def test_half_a_line_is_ignored_and_a_lost_report_is_made_again(tmp_path):
    case = graphs.mlp()
    seen = stopped(case, tmp_path, passed)
    with (tmp_path / CHECKPOINT).open("a") as file:
        file.write('{"seconds": 1, "trial": {"num')
    compress(case, tmp_path)
    assert (history := lines(tmp_path))[: len(seen)] == seen
    (tmp_path / "report.json").unlink()
    assert compress(case, tmp_path, progress=(watcher := Watcher())).report.compressed
    assert (tmp_path / "report.json").exists() and lines(tmp_path) == history and not scoring(watcher)


def test_the_files_of_a_release_without_checkpoints_are_replaced(tmp_path):
    compress(graphs.mlp(seed=1), None, resume=False).save(tmp_path)
    for name in (".model.onnx.123.partial", "model.onnx.data", ".mine.partial"):
        (tmp_path / name).write_text("old")
    (tmp_path / ".partialab12_xyz").mkdir()
    compress(case := graphs.mlp(), tmp_path, progress=(watcher := Watcher()))
    assert "Holding out" in watcher.notes[0] and "Nothing was saved" in watcher.notes[1]
    assert case.sqnr_of(tmp_path / "model.onnx") > 25
    assert sorted(x.name for x in tmp_path.glob(".*")) == [".featherweight", ".mine.partial"]
    assert not (tmp_path / "model.onnx.data").exists()


def test_without_the_option_nothing_is_resumed_and_without_a_folder_it_is_refused(tmp_path):
    seen = stopped(case := graphs.mlp(), tmp_path, passed)
    compress(case, tmp_path, resume=False)
    assert not set(seen) & set(lines(tmp_path))
    with pytest.raises(featherweight.InputError, match="as out"):
        compress(case, None)


def test_an_interrupted_run_has_a_model_and_goes_on(tmp_path):
    seen = stopped(case := graphs.mlp(), tmp_path, passed, KeyboardInterrupt)
    assert case.sqnr_of(tmp_path / "model.onnx") > 25
    assert compress(case, tmp_path).report.stopped is None
    assert lines(tmp_path)[: len(seen)] == seen != lines(tmp_path)


def test_the_time_limit_is_for_all_runs_together_and_a_longer_one_goes_on(tmp_path, monkeypatch):
    case, skipped, now = graphs.mlp(), [0], time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: now() + skipped[0])

    def takes_an_hour(trial):
        skipped[0] += 3600
        return trial.number == 2

    seen = stopped(case, tmp_path, takes_an_hour, time_limit="10h")
    assert "time limit" in compress(case, tmp_path, time_limit="30m").report.stopped
    assert lines(tmp_path) == seen
    compress(case, tmp_path, time_limit="30m", progress=(watcher := Watcher()))
    assert "is finished" in watcher.notes[-1]
    report = compress(case, tmp_path, time_limit="2h").report
    assert report.stopped is None and lines(tmp_path)[:2] == seen != lines(tmp_path)


def test_a_trial_is_kept_if_ctrl_c_comes_while_its_files_are_copied(tmp_path, monkeypatch):
    def interrupted(*arguments):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr("featherweight.engine.tuning.checkpoint.copy_into", interrupted)
    case = graphs.mlp()
    assert compress(case, tmp_path).report.stopped == "it was interrupted"
    (line,) = lines(tmp_path)
    compress(case, tmp_path)
    assert lines(tmp_path)[0] == line
