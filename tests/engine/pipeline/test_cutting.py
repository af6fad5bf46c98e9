"""`compress` with cuts."""

import json

import pytest

import featherweight
from featherweight.engine.tuning import choose_cuts
from tests import graphs
from tests.graphs import changed, redundant_encoder, twice


@pytest.mark.parametrize("methods", ["prune", "all"])
def test_compress_finds_the_cuts_and_a_plan_makes_them_again(tmp_path, methods):
    case, options = redundant_encoder(900), {"goal": "size", "min_score": 25}
    result = featherweight.compress(case.proto, case.rows, methods=methods, out=tmp_path, **options)
    assert result.plan.recipe.cuts == {"attended": 2, "down": 32}
    assert {"2 of 4 heads cut", "32 of 64 neurons cut"} < set(result.report.methods)
    assert bool(result.report.result.integer_kernels) == (methods == "all")
    assert case.sqnr_of(tmp_path / "model.onnx") > 25

    retrained = changed(case, lambda x: x[::-1].copy(), "wo", "w2")
    again = featherweight.compress(retrained.proto, case.rows, plan=tmp_path / "plan.json", **options)
    assert again.plan.recipe.cuts == result.plan.recipe.cuts
    assert retrained.sqnr_of(again.model) > 25


def test_a_speed_goal_times_the_widths_and_keep_float_spares_a_bundle():
    case = twice(graphs.mlp(rows=1500, width=1024), -1, "w2", "b2")
    options = {"methods": "prune", "min_score": 30, "keep_float": "first", "batch": 16}
    report = featherweight.compress(case.proto, case.rows, **options).report
    cuts = [trial.recipe["cuts"] for trial in report.trials if "cuts" in trial.recipe]
    assert cuts
    assert all(list(widths) == ["y"] for widths in cuts)


def test_a_model_with_nothing_to_cut_says_so():
    case = graphs.make(
        "g (float[batch, 64] x) => (float[batch, 64] y) { y = MatMul (x, w) }", {"w": (64, 64)}, {"x": (16, 64)}
    )
    report = featherweight.compress(case.proto, case.rows, methods="all", goal="size").report
    assert report.compressed
    assert "no heads, neurons, channels" in " ".join(report.notes)


def test_the_frontiers_other_points_are_saved_as_they_were_scored(tmp_path):
    case, options = graphs.mlp(rows=600), {"goal": "size", "min_score": 14, "out": tmp_path}
    report = featherweight.compress(case.proto, case.rows, eval_data=case.rows, methods="all", **options).report
    others = [trial for trial in report.trials if trial.number in report.frontier]
    assert {trial.outcome for trial in others} == {"within_budget", "over_budget"}
    for trial in others:
        file = tmp_path / "frontier" / f"trial-{trial.number}.onnx"
        assert case.sqnr_of(file) == pytest.approx(trial.score, abs=0.01)
        assert json.loads(file.with_suffix(".json").read_text())["recipe"].get("cuts") == trial.recipe.get("cuts")
        assert file.name in (tmp_path / "report.html").read_text()
    with pytest.raises(featherweight.InputError, match="overwrite"):
        featherweight.compress(file, case.rows, **options)

    plan = json.loads((tmp_path / "plan.json").read_text())
    plan["recipe"]["cuts"] = {"second": 7}
    (tmp_path / "edited.json").write_text(json.dumps(plan))
    with pytest.raises(featherweight.InputError, match=r"keeps 7 units before second, which can keep \[64, 56"):
        featherweight.compress(case.proto, case.rows, plan=tmp_path / "edited.json", **options)

    featherweight.compress(case.proto, case.rows, **options)
    assert not list((tmp_path / "frontier").iterdir())


@pytest.mark.parametrize("has_time", [True, False])
def test_a_lone_cut_that_passes_gets_a_milder_one_beside_it_if_there_is_time(has_time, monkeypatch):
    monkeypatch.setattr(choose_cuts, "_MOST_CANDIDATES", 1)
    if not has_time:
        monkeypatch.setattr(choose_cuts, "_TIME_TO_SPARE", 1e9)
    case, options = graphs.mlp(rows=600), {"goal": "size", "min_score": 8, "time_limit": 600}
    report = featherweight.compress(case.proto, case.rows, eval_data=case.rows, methods="prune", **options).report
    chosen, *milder = (trial for trial in report.trials if "cuts" in trial.recipe)
    assert report.chosen_trial == chosen.number
    assert len(milder) == has_time
    for trial in milder:
        assert trial.number in report.frontier
        assert trial.score == pytest.approx(chosen.score + 3, abs=1)  # half the noise
