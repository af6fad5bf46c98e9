import subprocess
import sys

import numpy as np
import pytest

import featherweight
from featherweight.config import (
    AccuracyCriterion,
    BenchmarkConfig,
    MixedPrecisionConfig,
    PostTrainingQuantConfig,
    QuantizationAwareTrainingConfig,
    Torch2ONNXConfig,
    TuningCriterion,
    options,
)
from featherweight.utils.constant import FP32


def test_a_bare_import_is_light_and_reaches_the_doors():
    script = """
import sys, featherweight
featherweight.PostTrainingQuantConfig()
assert not {"numpy", "onnx", "onnxruntime", "torch"} & set(sys.modules)
assert callable(featherweight.quantization.fit)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_export_exists():
    assert all(getattr(featherweight, name) for name in featherweight.__all__)


@pytest.mark.parametrize(
    ("given", "read"),
    [
        ("static", "post_training_static_quant"),
        ("dynamic", "post_training_dynamic_quant"),
        ("auto", "post_training_auto_quant"),
        ("weight_only", "post_training_weight_only"),
    ],
)
def test_approach_reads_back_in_full_and_can_be_passed_on(given, read):
    assert PostTrainingQuantConfig(approach=given).approach == read
    assert PostTrainingQuantConfig(approach=read).approach == read


def test_configs_share_nothing():
    untouched = repr(PostTrainingQuantConfig())
    conf = PostTrainingQuantConfig(op_type_dict={"Conv": FP32})
    conf.recipes["smooth_quant_args"]["alpha"] = 0.1
    conf.recipes["optypes_to_exclude_output_quant"].append("Conv")
    conf.inputs.append("x")
    conf.calibration_sampling_size.append(5)
    conf.accuracy_criterion.absolute = 0.5
    conf.tuning_criterion.objective.append("modelsize")
    conf.op_type_dict["Conv"]["weight"]["dtype"].append("int8")
    assert repr(PostTrainingQuantConfig()) == untouched
    assert FP32["weight"]["dtype"] == ["fp32"]


def test_recipes_have_every_key_and_drop_unknown_ones(caplog):
    recipes = PostTrainingQuantConfig(recipes={"smooth_quant": True, "smoth": True}).recipes
    assert len(recipes) == 19
    assert recipes["smooth_quant"] and recipes["gemm_to_matmul"] and not recipes["weight_correction"]
    assert (recipes["gptq_args"], recipes["graph_optimization_level"]) == ({}, None)
    assert "smoth" not in recipes and "smoth" in caplog.text


def test_scalars_become_lists():
    conf = PostTrainingQuantConfig(
        calibration_sampling_size=np.int64(8),
        op_name_dict={"fc": {"weight": {"dtype": "int8", "bits": 8}}},
        recipes={"smooth_quant_args": {"alpha": np.array([0.25, 0.5])}},
    )
    assert conf.calibration_sampling_size == [8]
    assert conf.op_name_dict == {"fc": {"weight": {"dtype": ["int8"], "bits": [8]}}}
    assert conf.recipes["smooth_quant_args"] == {"alpha": [0.25, 0.5]}
    assert conf.tuning_criterion.objective == ["performance"]


def test_several_objectives_are_accepted():
    tuning = TuningCriterion(objective={"objective": ["performance", "modelsize"], "weight": [0.2, 0.8]})
    assert tuning.objective["weight"] == [0.2, 0.8]
    assert tuning.objective_names == ["modelsize", "performance"]


def test_relative_and_absolute_set_both_fields():
    goal = AccuracyCriterion()
    goal.absolute = 0.2
    assert (goal.criterion, goal.tolerable_loss, goal.absolute, goal.relative) == ("absolute", 0.2, 0.2, None)
    goal.relative = 0.05
    with pytest.raises(AssertionError):
        goal.absolute = -1
    assert (goal.criterion, goal.tolerable_loss) == ("relative", 0.05)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (PostTrainingQuantConfig, "device", "tpu"),
        (PostTrainingQuantConfig, "approach", "qat"),
        (PostTrainingQuantConfig, "approach", ["static"]),
        (PostTrainingQuantConfig, "quant_level", True),
        (PostTrainingQuantConfig, "reduce_range", 1),
        (PostTrainingQuantConfig, "calibration_sampling_size", [0]),
        (PostTrainingQuantConfig, "calibration_sampling_size", []),
        (PostTrainingQuantConfig, "excluded_precisions", ["int8"]),
        (PostTrainingQuantConfig, "recipes", {"smooth_quant": "yes"}),
        (PostTrainingQuantConfig, "recipes", {"smooth_quant_args": {"alpha": 1.5}}),
        (PostTrainingQuantConfig, "op_type_dict", {"Conv(": FP32}),
        (PostTrainingQuantConfig, "op_type_dict", {"Conv": {"weights": {}}}),
        (PostTrainingQuantConfig, "op_name_dict", {"fc": {"weight": {"bits": 9}}}),
        (PostTrainingQuantConfig, "op_name_dict", {"fc": {"weight": {"group_size": 0}}}),
        (PostTrainingQuantConfig, "tuning_criterion", AccuracyCriterion()),
        (QuantizationAwareTrainingConfig, "op_type_dict", {"Conv(": FP32}),
        (QuantizationAwareTrainingConfig, "range_method", "kl"),
        (QuantizationAwareTrainingConfig, "range_momentum", 1.5),
        (QuantizationAwareTrainingConfig, "delay", None),
        (QuantizationAwareTrainingConfig, "freeze_ranges_after", -1),
        (QuantizationAwareTrainingConfig, "freeze_batchnorm_after", True),
        (Torch2ONNXConfig, "dtype", "fp16"),
        (Torch2ONNXConfig, "opset_version", 12),
        (Torch2ONNXConfig, "quant_format", "default"),
        (Torch2ONNXConfig, "input_names", ["x", "x"]),
        (Torch2ONNXConfig, "dynamic_axes", {"x": {"batch": 0}}),
        (TuningCriterion, "strategy", "best"),
        (TuningCriterion, "timeout", -1),
        (TuningCriterion, "max_trials", 0),
        (TuningCriterion, "objective", {"objective": ["performance"], "weight": [1, 2]}),
        (AccuracyCriterion, "tolerable_loss", float("nan")),
        (AccuracyCriterion, "criterion", "exact"),
    ],
)
def test_bad_values_are_refused_by_name(kind, name, value):
    with pytest.raises(AssertionError, match=name):
        kind(**{name: value})
    with pytest.raises(AssertionError, match=name):
        setattr(kind(), name, value)


def test_training_config_takes_the_documented_order():
    conf = QuantizationAwareTrainingConfig("cpu", "default", ["x"], ["y"], {"Linear": FP32}, None, True, "net", "QDQ")
    assert (conf.inputs, conf.outputs, conf.op_type_dict) == (["x"], ["y"], {"Linear": FP32})
    assert (conf.reduce_range, conf.model_name, conf.quant_format) == (True, "net", "QDQ")
    assert conf.approach == "quant_aware_training"
    assert (conf.range_method, conf.range_momentum, conf.delay) == ("moving_average", 0.95, 0)
    assert conf.freeze_ranges_after is conf.freeze_batchnorm_after is None
    assert not isinstance(conf, PostTrainingQuantConfig)


def test_export_config_keeps_extra_keywords_and_both_forms_of_axes():
    axes = {"x": {0: "batch"}, "y": [0, -1]}
    conf = Torch2ONNXConfig(input_names=("x",), dynamic_axes=axes, verbose=True)
    assert (conf.dtype, conf.opset_version, conf.quant_format) == ("int8", 14, "QDQ")
    assert (conf.input_names, conf.dynamic_axes, conf.kwargs) == (["x"], axes, {"verbose": True})


def test_options_are_checked_and_create_no_folder(tmp_path, monkeypatch):
    assert (options.random_seed, options.resume_from, options.tensorboard) == (1978, None, False)
    assert type(options)().workspace.startswith("./nc_workspace/")
    monkeypatch.setattr(options, "workspace", tmp_path / "new")
    assert options.workspace == str(tmp_path / "new") and not any(tmp_path.iterdir())
    for name, value in {"random_seed": "1", "workspace": None, "resume_from": 3, "tensorboard": 1}.items():
        with pytest.raises(AssertionError, match=name):
            setattr(options, name, value)


def test_precisions_are_a_list_under_either_name():
    conf = MixedPrecisionConfig()
    assert (conf.precisions, conf.op_name_dict, conf.op_type_dict) == (["bf16"], {}, {})
    conf.op_name_dict["fc"], conf.precision = FP32, "fp16"
    assert conf.precisions == MixedPrecisionConfig(precision="fp16").precision == ["fp16"]
    assert MixedPrecisionConfig("cpu", "default", ["fp16", "bf16"]).precisions == ["fp16", "bf16"]
    assert MixedPrecisionConfig().op_name_dict == {}
    for arguments in ({"precisions": "int8"}, {"precisions": []}, {"precisions": "fp16", "precision": "bf16"}):
        with pytest.raises(AssertionError, match="precisions"):
            MixedPrecisionConfig(**arguments)


def test_a_benchmark_config_is_checked():
    conf = BenchmarkConfig()
    assert (conf.warmup, conf.iteration, conf.cores_per_instance, conf.num_of_instance) == (5, -1, None, 1)
    bad = {"warmup": -1, "iteration": 0, "cores_per_instance": 0, "num_of_instance": 1.5, "backend": "tvm"}
    for name, value in bad.items():
        with pytest.raises(AssertionError, match=name):
            BenchmarkConfig(**{name: value})
