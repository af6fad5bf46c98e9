import subprocess
import sys

import numpy as np
import pytest

import featherweight
from featherweight.config import AccuracyCriterion, PostTrainingQuantConfig, TuningCriterion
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
