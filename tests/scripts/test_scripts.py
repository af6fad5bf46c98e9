"""Scripts written for Neural Compressor 2.x, run as they are. Each prints its results as a last line of JSON."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import onnxruntime
import pytest

HERE = Path(__file__).parent
INTEGER_KERNELS = {"onednn::qconv_pointwise", "onednn::qlinear_pointwise"}


@pytest.fixture
def run(tmp_path):
    for config in HERE.glob("*.yaml"):
        shutil.copy(config, tmp_path)

    def run_script(name, *arguments):
        done = subprocess.run(
            [sys.executable, "-m", "featherweight", "run", str(HERE / name), *arguments],
            cwd=tmp_path,
            env={**os.environ, "OMP_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stderr
        return {**json.loads(done.stdout.splitlines()[-1]), "log": done.stderr}

    return run_script


def kernels_of(path):
    """The operators that ONNX Runtime runs for a file, once it has fused them."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path.with_suffix(".fused.onnx"))
    onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return {node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node}


def test_onnx_post_training_and_benchmark(run, tmp_path):
    tuned = run("onnx_post_training.py", "--tune", "--output_model", "int8.onnx")
    baseline, trial = tuned["scores"]
    assert trial >= 0.98 * baseline
    assert tuned["int8"] >= tuned["fp32"] - 0.02 > 0.9
    kernels = kernels_of(tmp_path / "int8.onnx")
    assert kernels & {"QLinearMatMul", "QGemm", "MatMulIntegerToFloat"}
    assert not kernels & {"MatMul", "Gemm", "FusedGemm"}
    assert (tmp_path / "int8.onnx").stat().st_size < 0.4 * (tmp_path / "fp32.onnx").stat().st_size
    assert {"history.snapshot", "deploy.yaml"} <= {path.name for path in (tmp_path / "my workspace").iterdir()}

    timed = run("onnx_post_training.py", "--benchmark", "--output_model", "int8.onnx")
    assert timed["reads"] == 10 * 4
    assert all(line in timed["log"] for line in ("Batch size = 4", "Latency: ", "Throughput: "))


def test_torch_post_training_saves_loads_and_exports(run, tmp_path):
    results = run("torch_post_training.py")
    baseline, trial = results["scores"]
    assert trial >= 0.99 * baseline
    assert results["int8"] >= results["fp32"] - 0.02 > 0.9
    assert INTEGER_KERNELS | {"aten::linear"} <= set(results["operators"])  # fc2 was kept in fp32
    assert "aten::conv2d" not in results["operators"]
    assert results["input_unchanged"]
    assert results["load_is_equal"]
    assert results["export_error"] < 0.02
    assert "QLinearConv" in kernels_of(tmp_path / "int8.onnx")


def test_pruning_from_yaml_alone(run, tmp_path):
    results = run("pruning_from_yaml.py")
    assert [results["sparsity"][f"{layer}.weight"] for layer in ("conv", "fc1", "fc2")] == [0, 75, 50]
    assert results["total"] == pytest.approx(100 * (0.75 * 512 * 32 + 0.5 * 32 * 4) / (72 + 512 * 32 + 32 * 4))
    assert results["zeros_in_a_tile"] == [0, 4]
    assert results["accuracy"] > 0.9
    assert (tmp_path / "pruning.yaml").read_bytes() == (HERE / "pruning.yaml").read_bytes()


def test_distillation_teaches_a_student_whose_labels_are_wrong(run):
    results = run("distillation.py")
    given, by_formula = zip(*results["losses"], strict=True)
    assert given == pytest.approx(by_formula, rel=1e-4)
    assert results["untrained"] < 0.5
    assert results["student"] > 0.9
    assert results["teacher_unchanged"]


def test_pruning_combined_with_aware_training(run):
    results = run("combined.py")
    assert results["repr"] == "Combination of Pruning,Quantization"
    assert results["sparsity"]["fc1.weight"] == pytest.approx(80, abs=0.5)
    assert set(results["operators"]) >= INTEGER_KERNELS
    assert not {"aten::conv2d", "aten::linear"} & set(results["operators"])
    assert len(results["scores"]) == 1
    assert results["accuracy"] > 0.9


def test_mixed_precision(run):
    results = run("mixed_precision.py")
    types = [results["weights"][f"{layer}.weight"] for layer in ("conv", "fc1", "fc2")]
    assert types == ["torch.bfloat16", "torch.bfloat16", "torch.float32"]
    assert results["output_type"] == "torch.float32"
    assert 0 < results["error"] < 0.02
    assert results["bf16"] >= results["fp32"] - 0.01 > 0.9
    assert results["evaluations"] == 2


def test_an_interrupted_search_resumes_and_recovers_in_another_process(run):
    first = run("resume.py")
    assert not first["found"]
    assert first["scores"] == [1, *first["history"]]
    assert len(first["history"]) == 1

    second = run("resume.py", "first/history.snapshot")
    assert second["found"]
    assert second["history"] == first["history"] + second["scores"]  # nothing was scored twice
    assert second["history"][0] < 0.5 <= second["history"][-1] < 1
    assert second["recovered"] == [second["history"][0], second["history"][-1]]
