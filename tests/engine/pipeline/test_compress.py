import json

import numpy as np
import onnx
import pytest

import featherweight
from featherweight.engine.backends.onnx.model import OnnxModel
from featherweight.engine.core.plan import Plan
from featherweight.engine.core.store import TensorStore
from tests import graphs


def compress(case, **options):
    """For size, so that no timing decides what a test sees."""
    return featherweight.compress(case.proto, case.rows, **{"goal": "size", "min_score": 25} | options)


def precisions(result):
    return {layer.name: layer.precision for layer in result.report.layers}


@pytest.mark.parametrize("make", [graphs.mlp, graphs.encoder, graphs.residual_convnet, graphs.outlier_channels])
def test_the_reported_score_is_that_of_the_saved_file(make, tmp_path):
    case = make()
    before = case.proto.SerializeToString()
    result = compress(case, eval_data=case.rows)
    result.save(tmp_path)
    assert case.proto.SerializeToString() == before
    assert result.report.compressed
    assert result.report.result.score == pytest.approx(case.sqnr_of(tmp_path / "model.onnx"), abs=0.01)
    assert result.report.result.score >= 25
    assert result.report.result.bytes == (tmp_path / "model.onnx").stat().st_size < result.report.original.bytes
    assert result.model == onnx.load(tmp_path / "model.onnx")
    lines = [json.loads(line) for line in (tmp_path / "history.jsonl").read_text().splitlines()]
    assert [line["number"] for line in lines] == [trial.number for trial in result.report.trials]
    assert lines[result.report.chosen_trial - 1]["outcome"] == "within_budget"


def test_only_the_harmful_layer_steps_back_and_the_report_says_why():
    # Tokens, and not channels, differ in size here, so no smoothing can help the first layer.
    text = """g (float[batch, 4, 64] x) => (float[batch, 4, 64] y) {
        fragile = MatMul (x, w1) \n normed = LayerNormalization (fragile, ones)
        sturdy = MatMul (normed, w2) \n y = MatMul (sturdy, w3) }"""
    rows = np.random.default_rng(0).normal(size=(64, 4, 64)) * np.array([1, 1, 1, 300])[:, None]
    case = graphs.make(text, {"w1": (64, 64), "w2": (64, 64), "w3": (64, 64), "ones": np.ones(64)}, {"x": rows})
    result = compress(case, min_score=29)
    assert precisions(result) == {"fragile": "weight_only", "sturdy": "dynamic", "y": "dynamic"}
    assert "harm" in result.report.layers[0].reason


def test_an_impossible_budget_returns_the_original_and_says_so(tmp_path):
    case = graphs.mlp()
    result = featherweight.compress(case.save(tmp_path), case.rows, goal="size", min_score=150, out=tmp_path / "out")
    assert not result.report.compressed
    assert (tmp_path / "out/model.onnx").read_bytes() == (tmp_path / "model.onnx").read_bytes()
    assert "larger budget" in result.report.notes[-1]


def test_small_scores_are_not_hidden_behind_large_boxes():
    text = """g (float[batch, 32] x) => (float[batch, 16] y) {
        boxes = MatMul (x, w1) \n scores = MatMul (x, w2) \n y = Concat <axis = 1> (boxes, scores) }"""
    rng = np.random.default_rng(0)
    case = graphs.make(text, {"w1": np.eye(32)[:, :8] * 640, "w2": rng.normal(size=(32, 8))}, {"x": (64, 32)})
    result = compress(case, eval_data=case.rows)
    exact, rough = (graphs.run(model, case.batches()) for model in (case.proto, result.model))
    exact, rough = (np.vstack([batch["y"] for batch in run])[:, 8:] for run in (exact, rough))
    assert result.report.result.score == pytest.approx(
        10 * np.log10((exact**2).sum() / ((rough - exact) ** 2).sum()), 0.01
    )


def test_a_saved_plan_rebuilds_the_model_without_calibration(tmp_path):
    case = graphs.outlier_channels()
    compress(case, out=tmp_path / "out")
    plan, store = Plan.load(tmp_path / "out/plan.json"), TensorStore(tmp_path / "store")
    store.absorb(tmp_path / "out/plan.safetensors")
    model = OnnxModel.load(case.save(tmp_path), case.batches(2)[0], tmp_path).rewritten(plan.rewrites, store)
    assert model.write(plan, store).path.read_bytes() == (tmp_path / "out/model.onnx").read_bytes()


def test_a_plan_from_a_later_release_or_another_model_is_refused(tmp_path):
    compress(graphs.mlp(), out=tmp_path)
    with pytest.raises(featherweight.InputError, match="this model has none"):
        compress(graphs.residual_convnet(), plan=tmp_path / "plan.json")
    (tmp_path / "plan.json").write_text('{"version": 99}')
    with pytest.raises(featherweight.InputError, match="Upgrade"):
        compress(graphs.mlp(), plan=tmp_path / "plan.json")


def test_a_spent_time_limit_returns_the_original():
    report = compress(graphs.mlp(), time_limit=0.001).report
    assert not report.compressed
    assert "time limit" in report.notes[0]
    assert not any("No cut" in note for note in report.notes)


def test_a_limit_that_leaves_no_time_for_cuts_says_how_to_go_on():
    report = compress(graphs.mlp(), time_limit=0.001, methods="all").report
    assert any("No cut had been tried" in note and "--resume" in note for note in report.notes)


def test_a_reranker_is_held_to_its_order_and_the_report_says_how_to_call_it(tmp_path):
    text = """g (int64[batch, 6] input_ids, int64[batch, 6] attention_mask) => (float[batch, 1] logits)
        <int64[1] tokens = {1}> {
        words = Gather (table, input_ids) \n mixed = MatMul (words, w1)
        pooled = ReduceSum <keepdims = 0> (mixed, tokens) \n score = MatMul (pooled, w2) \n logits = Add (score, b) }"""
    weights = {"table": (50, 64), "w1": (64, 64), "w2": (64, 1), "b": np.full(1, 9.0)}
    ids = np.random.default_rng(0).integers(1, 50, (200, 6))
    rows = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    result = featherweight.compress(
        graphs.make(text, weights, {}).proto, rows, max_drop="1%", goal="size", out=tmp_path
    )
    report = result.report
    assert (report.compressed, report.budget.metric) == (True, "rank_agreement")
    assert 0.99 <= report.result.score < 1
    assert (report.inputs[0], report.outputs) == ("input_ids: int64[batch, 6]", ["logits: float32[batch, 1]"])
    assert "attention_mask: int64[batch, 6]" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_external_weights_are_read_and_the_result_stands_alone(tmp_path):
    case = graphs.mlp()
    onnx.save(graphs.mlp().proto, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    for floor in (25, 150):
        featherweight.compress(tmp_path / "m.onnx", case.rows, goal="size", min_score=floor, out=tmp_path / "out")
        assert case.sqnr_of(onnx.load(tmp_path / "out/model.onnx", load_external_data=False)) >= floor


@pytest.mark.parametrize("baked", [[0, 12, 32], [1, -1, 32]])
def test_a_text_model_with_a_baked_in_size_is_run_only_at_that_size(baked):
    text = """g (int64[batch, tokens] input_ids, int64[batch, tokens] attention_mask) => (float[batch, tokens, 8] y) {
        embedded = Gather (table, input_ids) \n shaped = Reshape (embedded, baked)
        total = Add (shaped, embedded) \n y = MatMul (total, w) }"""
    case = graphs.make(text, {"table": (200, 32), "baked": baked, "w": (32, 8)}, graphs.encoder().rows)
    assert compress(case).report.compressed


def test_a_missed_size_limit_still_gives_the_smaller_model():
    report = compress(graphs.mlp(), goal="speed", max_size="1kB").report
    assert report.result.bytes < report.original.bytes / 2
    assert "--max-size" in report.missed[0]


def test_a_bad_calibration_row_is_refused_before_anything_is_scored():
    case, calls = graphs.mlp(), []
    held_out = {"x": case.rows["x"][:8].copy()}
    case.rows["x"][40, 0] = np.nan
    with pytest.raises(featherweight.InputError, match="row 40"):
        compress(case, eval_data=held_out, metric=lambda outputs, labels: calls.append(1) or 30.0)
    assert not calls


def test_random_outputs_are_named_as_the_reason():
    text = "g (float[n, 32] x) => (float[n, 32] y) { p = MatMul (x, w) \n r = RandomNormalLike (p) \n y = Add (p, r) }"
    report = compress(graphs.make(text, {"w": (32, 32)}, {"x": (32, 32)})).report
    assert not report.compressed
    assert "random" in report.notes[0]


def test_a_plan_is_applied_even_if_it_is_no_faster(tmp_path):
    first = compress(graphs.mlp(), out=tmp_path)
    again = compress(graphs.mlp(seed=1), goal="speed", plan=tmp_path / "plan.json")
    assert precisions(again) == precisions(first)
    assert len(again.report.trials) == 1


@pytest.mark.parametrize(("floor", "refined"), [(20, False), (60, True)])
def test_a_huge_model_gets_the_slow_methods_only_if_the_budget_needs_them(monkeypatch, floor, refined):
    monkeypatch.setattr("featherweight.engine.tuning.search._HUGE", 1000)
    case = graphs.mlp()
    trials = featherweight.compress(case.proto, case.rows, goal="size", min_score=floor).report.trials
    assert any("error-compensating" in trial.description for trial in trials) == refined


@pytest.mark.parametrize("progress", [True, False, None])
def test_the_call_shows_its_progress_on_request_and_its_result_prints_as_a_summary(progress, capsys):
    result = compress(graphs.mlp(), progress=progress)
    printed = capsys.readouterr()
    assert (printed.out, "Holding out" in printed.err, bool(printed.err)) == ("", bool(progress), bool(progress))
    assert "within budget" in str(result)
    assert f"{result.report.result.score:.1f} dB" in str(result)
