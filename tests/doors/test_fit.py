"""What the config does to the model."""

import numpy as np
import onnx
import pytest

from featherweight import InputError, Model, PostTrainingQuantConfig
from featherweight.config import AccuracyCriterion, TuningCriterion
from featherweight.quantization import fit
from featherweight.utils.constant import BF16, FP32
from tests.doors.builders import (
    IMAGE,
    WIDTH,
    Loader,
    build,
    cnn,
    constants,
    in_float,
    kernels,
    mlp,
    normal,
    operators,
    sqnr,
    tagger,
)

ROWS, UNSEEN = normal(64, WIDTH, seed=10), normal(64, WIDTH, seed=11)
OUTLIERS = np.where(np.arange(WIDTH) % 16, 1, 300).astype(np.float32)


def quantized(rows=ROWS, model=None, **settings):
    return fit(model or mlp(), PostTrainingQuantConfig(**settings), Loader(rows))


def test_static_runs_on_integer_kernels_and_says_nothing(tmp_path, caplog):
    result = quantized(normal(64, *IMAGE), cnn())
    result.save(tmp_path / "out.onnx")
    saved = onnx.load(tmp_path / "out.onnx")
    assert kernels(saved)["QLinearConv"] == 1
    assert sqnr(cnn(), saved, normal(32, *IMAGE, seed=1)) > 25
    assert result.q_config["layers"] == {"conv": "static", "head": "static"}
    assert result.report.result.integer_kernels == 2
    assert not caplog.text


@pytest.mark.parametrize(
    ("approach", "static", "dynamic"), [("static", 3, 0), ("dynamic", 0, 3), ("auto", 0, 3), ("weight_only", 0, 0)]
)
def test_approaches(approach, static, dynamic):
    model = quantized(approach=approach).model
    assert (operators(model)["QuantizeLinear"], operators(model)["MatMulInteger"]) == (static, dynamic)
    assert not in_float(model)
    assert sqnr(mlp(), model, UNSEEN) > 20


def test_without_an_evaluator_outliers_do_not_ruin_the_model():
    model = mlp(input_scales=OUTLIERS)
    result = quantized(ROWS * OUTLIERS, model)
    assert sqnr(model, result.model, UNSEEN * OUTLIERS) > 20
    assert result.report.result.integer_kernels == 3


@pytest.mark.parametrize("approach", ["dynamic", "weight_only"])
def test_no_data_is_needed_for(approach, caplog):
    result = fit(tagger(), PostTrainingQuantConfig(approach=approach, recipes={"weight_correction": True}))
    assert sqnr(tagger(), result.model, np.arange(200).reshape(4, 50)) > 30
    assert sum(array.size for array in constants(result.model).values() if array.dtype == np.int8) == 208 * WIDTH
    assert result.report.methods == []
    assert "synthetic inputs" in caplog.text and "weight_correction" in caplog.text


@pytest.mark.parametrize(
    ("settings", "spared"),
    [
        ({"op_type_dict": {"Gemm": FP32}}, {"fc3"}),
        ({"op_type_dict": {"Mat.*": BF16}}, {"fc1", "fc2"}),
        ({"op_name_dict": {"fc[12]": {"activation": {"dtype": "fp32"}}}}, {"fc1", "fc2"}),
        ({"op_name_dict": {"w2": FP32}}, {"fc2"}),
        ({"op_name_dict": {"fc2": {"weight": {"dtype": ["bf16", "int4", "int8", "fp32"]}}}}, set()),
        ({"op_type_dict": {"MatMul": FP32}, "op_name_dict": {"fc1": {"weight": {"dtype": "int8"}}}}, {"fc2"}),
        ({"recipes": {"first_conv_or_matmul_quantization": False}}, {"fc1"}),
        ({"recipes": {"last_conv_or_matmul_quantization": False}}, {"fc3"}),
        ({"approach": "weight_only", "op_type_dict": {".*": {"activation": {"dtype": "fp32"}}}}, set()),
    ],
)
def test_layers_left_in_float(settings, spared):
    assert in_float(quantized(**settings).model) == spared


def test_a_pattern_must_match_in_full(caplog):
    assert not in_float(quantized(op_name_dict={"fc": FP32}).model)
    assert "op_name_dict['fc'] has no effect" in caplog.text


def test_a_config_that_spares_everything_gives_the_float_model(caplog):
    assert len(in_float(quantized(op_type_dict={".*": FP32}).model)) == 3
    assert "returns the float model" in caplog.text


def test_granularity_scheme_and_algorithm_reach_the_file():
    entry = {"weight": {"granularity": "per_tensor"}, "activation": {"scheme": "sym", "algorithm": ["minmax", "kl"]}}
    rows = np.clip(ROWS, -2, 4)
    rows[:, 0] = 4
    arrays = constants(quantized(rows, op_name_dict={"fc1": entry}).model)
    assert (arrays["fc1:scale"].size, arrays["fc2:scale"].size) == (1, 48)
    assert arrays["x:zero"] in (0, 128)
    assert arrays["x:scale"] == pytest.approx(4 / 127)


def test_asymmetric_weights_are_stored_only(caplog):
    entries = {"fc1": {"weight": {"dtype": "uint8"}}, "fc2": {"weight": {"scheme": ["asym", "sym"]}}}
    result = quantized(op_name_dict=entries)
    assert constants(result.model)["fc1:int8"].dtype == np.uint8
    assert [layer.precision for layer in result.report.layers] == ["weight_only", "static", "static"]
    assert sqnr(mlp(), result.model, UNSEEN) > 20
    assert caplog.text.count("weight-only") == 1


def test_reduce_range_gives_seven_bits_under_other_rules_too():
    model = quantized(reduce_range=True, op_type_dict={"Gemm": {"weight": {"granularity": "per_tensor"}}}).model
    assert [np.abs(array).max() for array in constants(model).values() if array.ndim == 2] == [63] * 3


@pytest.mark.parametrize(("alpha", "alphas"), [(0.5, {0.5}), ([0.4, 0.6], {0.4, 0.6}), ("auto", {0.3, 0.9})])
def test_smooth_quant(alpha, alphas):
    recipes = {"smooth_quant": True, "smooth_quant_args": {"alpha": alpha}}
    result = quantized(ROWS * OUTLIERS, mlp(input_scales=OUTLIERS), recipes=recipes)
    assert {min(result.q_config["alphas"]), max(result.q_config["alphas"])} == alphas
    assert operators(result.model)["Mul"] == 1


def test_folded_smoothing_adds_no_operator():
    recipes = {"smooth_quant": True, "smooth_quant_args": {"folding": True}}
    result = quantized(ROWS * OUTLIERS, mlp(input_scales=OUTLIERS), recipes=recipes)
    assert not any(node.op_type == "Mul" and "x" in node.input for node in result.model.graph.node)


def test_corrections_are_applied_when_asked_for():
    methods = quantized(recipes={"fast_bias_correction": True, "weight_correction": True}).report.methods
    assert {"bias correction", "error-compensating rounding"} <= set(methods)


def test_qdq_allows_only_standard_operators():
    nodes = [onnx.helper.make_node("LSTM", ["x", "w", "r"], ["y"], hidden_size=16)]
    weights = {"w": normal(1, 64, 8) / 4, "r": normal(1, 64, 16) / 4}
    model = build(nodes, weights, {"x": ["steps", 1, 8]}, {"y": ["steps", 1, 1, 16]})
    for form, domains in (("default", {"com.microsoft"}), ("QDQ", {""})):
        result = quantized(normal(16, 1, 8), model, quant_format=form)
        assert {node.domain for node in result.model.graph.node} == domains


def test_calibration_reads_whole_batches_up_to_the_sampling_size_and_ignores_labels():
    loader = Loader(ROWS, np.array([f"file{index}.jpg" for index in range(64)]))
    fit(mlp(), PostTrainingQuantConfig(calibration_sampling_size=20), loader)
    assert loader.batches_read == 3


def test_the_users_model_is_never_changed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    proto, path = mlp(), tmp_path / "in.onnx"
    onnx.save(proto, path)
    wrapper = Model(proto)
    for model in (proto, path, wrapper):
        assert not in_float(quantized(model=model).model)
    assert proto == onnx.load(path) == wrapper.model == mlp()
    assert list(tmp_path.iterdir()) == [path]


def test_settings_without_effect_are_each_logged_once(caplog):
    conf = PostTrainingQuantConfig(
        domain="nlp",
        quant_format="QOperator",
        quant_level=0,
        calibration_sampling_size=[8, 16],
        recipes={"gemm_to_matmul": False, "smooth_quant_args": {"alpha": 0.5}},
        op_type_dict={"MatMul": {"weight": {"group_size": 32}, "activation": {"granularity": "per_channel"}}},
        accuracy_criterion=AccuracyCriterion(tolerable_loss=0.1),
        tuning_criterion=TuningCriterion("bayesian"),
    )
    assert fit(mlp(), conf, Loader(ROWS), colour="red")
    words = "domain QOperator quant_level sampling_size gemm_to alpha group_size granularity accuracy_crit bayes colour"
    assert [word for word in words.split() if sum(word in message for message in caplog.messages) != 1] == []


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"device": "gpu"}, {}, "device='gpu' is not supported"),
        ({"backend": "onnxrt_trt_ep"}, {}, "backend='onnxrt_trt_ep' is not supported"),
        ({"tuning_criterion": TuningCriterion("sigopt")}, {}, "sigopt"),
        ({"approach": "weight_only", "op_type_dict": {".*": {"weight": {"bits": 4}}}}, {}, "bits 8"),
        ({"approach": "weight_only", "op_type_dict": {".*": {"weight": {"algorithm": "GPTQ"}}}}, {}, "'RTN'"),
        ({"approach": "weight_only", "op_type_dict": {".*": {"weight": {"dtype": "nf4"}}}}, {}, "'int8'"),
        ({}, {"calib_func": print}, "calib_dataloader instead"),
        ({}, {"calib_dataloader": None}, "needs a calib_dataloader"),
        ({}, {"calib_dataloader": "rows.npz"}, "an iterable"),
        ({}, {"eval_metric": {"topk": 1}}, "together"),
        ({}, {"eval_dataloader": iter(Loader(ROWS)), "eval_metric": {"topk": 1}}, "generator"),
        ({}, {"conf": {}}, "PostTrainingQuantConfig"),
    ],
)
def test_refusals(settings, arguments, message):
    with pytest.raises(AssertionError, match=message):
        fit(mlp(), **{"conf": PostTrainingQuantConfig(**settings), "calib_dataloader": Loader(ROWS), **arguments})


def test_edits_in_place_are_read_and_checked():
    conf = PostTrainingQuantConfig(op_name_dict={})
    conf.op_name_dict["fc1"] = {"weight": {"dtype": "fp32"}}
    assert in_float(fit(mlp(), conf, Loader(ROWS)).model) == {"fc1"}
    conf.recipes["smooth_quant"] = "no"
    with pytest.raises(AssertionError, match="smooth_quant"):
        fit(mlp(), conf, Loader(ROWS))


def test_data_that_does_not_fit_is_an_error():
    with pytest.raises(InputError, match="item 0 of calib_dataloader"):
        quantized(normal(8, 5))
