"""`compress` with distillation."""

import importlib.util
import json

import pytest

import featherweight
from featherweight.engine.tuning import choose_cuts, deeper_cuts, timing, workbench
from featherweight.engine.tuning.judge import PairedJudge
from tests import graphs

OPTIONS = {"goal": "size", "min_score": 11}


@pytest.fixture(autouse=True)
def short_races(monkeypatch):
    """No timing decides anything here."""
    monkeypatch.setattr(workbench, "race", lambda sessions, batches, seconds: timing.race(sessions, batches, 0.01))


@pytest.fixture
def one_cut(monkeypatch):
    monkeypatch.setattr(choose_cuts, "_MOST_CANDIDATES", 1)


def distilled(report):
    return [trial for trial in report.trials if "distilled" in trial.recipe]


def untrainable():
    case = graphs.mlp(rows=400)
    next(node for node in case.proto.graph.node if node.op_type == "Tanh").op_type = "Softsign"
    return case


def test_distillation_allows_a_deeper_cut_and_a_plan_makes_it_again(tmp_path):
    case = graphs.mlp(rows=1600)
    result = featherweight.compress(case.proto, case.rows, methods="prune,distill", out=tmp_path, **OPTIONS)
    plain = [x for x in result.report.trials if x.outcome == "within_budget" and "distilled" not in x.recipe]
    assert result.plan.recipe.distilled
    assert result.report.result.bytes < min(trial.bytes for trial in plain)
    assert all("distilled for" in trial.description for trial in distilled(result.report))
    unseen = graphs.Case(case.proto, graphs.mlp(rows=500, seed=1).rows)
    assert unseen.sqnr_of(result.model, 500) > 10.5

    again = featherweight.compress(case.proto, case.rows, plan=tmp_path / "plan.json", **OPTIONS)
    assert again.plan.recipe == result.plan.recipe
    assert again.report.result.score == pytest.approx(result.report.result.score, abs=0.05)


def test_a_limit_that_leaves_no_room_keeps_the_plain_cut(monkeypatch, one_cut):
    monkeypatch.setattr(deeper_cuts, "_SHORTEST", 1e9)
    case = graphs.mlp(rows=400)
    report = featherweight.compress(case.proto, case.rows, methods="prune,distill", time_limit="1h", **OPTIONS).report
    assert report.trials[-1].recipe["cuts"]
    assert not distilled(report)
    assert "too little time left for distillation" in " ".join(report.notes)


@pytest.mark.parametrize(
    ("case", "methods", "note"),
    [(untrainable, "all", "trained through: Softsign"), (None, "prune,distill", "every row of --data is also scored")],
)
def test_what_cannot_be_distilled_is_still_cut(case, methods, note, one_cut):
    case = case() if case else graphs.mlp(rows=400)
    result = featherweight.compress(case.proto, case.rows, eval_data=case.rows, methods=methods, **OPTIONS)
    assert result.report.trials[-1].recipe["cuts"]
    assert note in " ".join(result.report.notes)


def test_a_model_that_must_be_distilled_and_cannot_is_refused_before_it_is_scored(monkeypatch):
    monkeypatch.delattr(PairedJudge, "baseline")
    with pytest.raises(featherweight.InputError, match=r"Softsign.*leave distill out of --methods"):
        featherweight.compress(untrainable().proto, untrainable().rows, methods="prune,distill", **OPTIONS)


def test_without_torch_only_distillation_is_missing(tmp_path, monkeypatch, one_cut):
    case, find = graphs.mlp(rows=400), importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *rest: None if name == "torch" else find(name, *rest))
    result = featherweight.compress(case.proto, case.rows, methods="all", out=tmp_path, **OPTIONS)
    assert result.report.trials[-1].recipe["cuts"]
    assert "With torch, distillation" in " ".join(result.report.notes)

    plan = json.loads((tmp_path / "plan.json").read_text())
    plan["recipe"]["distilled"] = 10
    (tmp_path / "edited.json").write_text(json.dumps(plan))
    for options in {"methods": "prune,distill"}, {"plan": tmp_path / "edited.json"}:
        with pytest.raises(featherweight.InputError, match=r"needs torch.*featherweight\[torch\]"):
            featherweight.compress(case.proto, case.rows, **options, **OPTIONS)
