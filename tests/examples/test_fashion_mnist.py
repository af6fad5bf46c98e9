import gzip
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks.training.kernels import integer_convolutions
from examples.fashion_mnist import data, float_training
from examples.fashion_mnist.network import FashionNet

ROOT = Path(__file__).parents[2]
ROWS = 1024


@pytest.fixture(scope="module")
def installed() -> Path:
    if not (data.DEBIAN_FOLDER / "train-images-idx3-ubyte.gz").exists():
        (pytest.fail if "CI" in os.environ else pytest.skip)("dataset-fashion-mnist is not installed")
    return data.DEBIAN_FOLDER


@pytest.fixture(scope="module")
def checkpoint(installed: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("float") / "float.safetensors"
    float_training.load_or_train(path, data.load(installed, ROWS), epochs=5)
    return path


def run_example(*arguments: object, module: str = "examples.fashion_mnist") -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def test_validation_is_held_out_of_the_training_file(installed: Path) -> None:
    splits = data.load(installed)
    assert (len(splits.train), len(splits.validation), len(splits.test)) == (55_000, 5000, 10_000)
    assert splits.test.images.shape[1:] == (1, 28, 28)
    assert (splits.test.images.min(), splits.test.images.max()) == (0, 1)
    assert torch.cat([splits.train.labels, splits.validation.labels]).bincount().tolist() == [6000] * 10


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"plain text", "cannot be read"),
        (gzip.compress(bytes(100))[:-10], "cannot be read"),
        (gzip.compress(b"<html>"), "not an idx file"),
        (gzip.compress(b"\0\0\x08\x01\0\0\0\x03ab"), "its header announces"),
    ],
    ids=["not gzip", "cut short", "not idx", "too few values"],
)
def test_a_damaged_file_is_named(tmp_path: Path, content: bytes, message: str) -> None:
    (tmp_path / "labels.gz").write_bytes(content)
    with pytest.raises(data.DataError, match=rf"labels\.gz.*{message}"):
        data.read_idx(tmp_path / "labels.gz")


def test_the_network_is_small() -> None:
    assert sum(parameter.numel() for parameter in FashionNet().parameters()) < 500_000


def test_missing_data_names_the_package(tmp_path: Path) -> None:
    result = run_example("--data", tmp_path, "--out", tmp_path / "out")
    assert result.returncode == 1
    assert "dataset-fashion-mnist" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(("bits", "range_method"), [(8, "moving_average"), (4, "learned")])
def test_the_example_ends_in_an_accurate_integer_file(
    checkpoint: Path, tmp_path: Path, bits: int, range_method: str
) -> None:
    before = checkpoint.read_bytes()
    options = "--rows", ROWS, "--bits", bits, "--range-method", range_method
    result = run_example("--checkpoint", checkpoint, "--out", tmp_path, *options)
    assert result.returncode == 0, result.stderr

    scores = map(float, re.findall(r": ([\d.]+)%", result.stdout))
    original, converted, reloaded, float_file, quantized_file = scores
    assert original > 50
    assert converted > original - 5
    assert reloaded == converted
    assert float_file == pytest.approx(original, abs=0.2)
    assert quantized_file == pytest.approx(converted, abs=1.5)

    convolutions = sum(isinstance(module, torch.nn.Conv2d) for module in FashionNet().modules())
    assert integer_convolutions(tmp_path / "quantized.onnx") == f"{convolutions} of {convolutions}"
    assert (tmp_path / "quantized.onnx").stat().st_size < (tmp_path / "float.onnx").stat().st_size / 3
    assert checkpoint.read_bytes() == before


def test_the_whole_story_ends_in_a_far_smaller_integer_file(checkpoint: Path, tmp_path: Path) -> None:
    options = "--checkpoint", checkpoint, "--out", tmp_path, "--rows", ROWS
    result = run_example(*options, module="examples.fashion_mnist.whole_story")
    assert result.returncode == 0, result.stderr
    original, _, converted, _, slim_file = map(float, re.findall(r"(?:module|onnx): ([\d.]+)%", result.stdout))
    assert converted > original - 12
    assert slim_file == pytest.approx(converted, abs=1.5)
    assert integer_convolutions(tmp_path / "slim.onnx") == "5 of 6"
    assert (tmp_path / "slim.onnx").stat().st_size < (tmp_path / "float.onnx").stat().st_size / 12
