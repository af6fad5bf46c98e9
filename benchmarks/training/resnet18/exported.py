"""The exported file, against float and against post-training quantization, in ONNX Runtime."""

from __future__ import annotations

import tempfile
from pathlib import Path
from types import ModuleType

import numpy as np
import torch

import featherweight
from benchmarks.race import machine
from benchmarks.training.kernels import integer_convolutions
from benchmarks.training.printing import print_header, print_row
from benchmarks.training.resnet18.images import Images
from benchmarks.training.resnet18.network import pretrained
from featherweight.config import Torch2ONNXConfig
from featherweight.training import CompressionManager

INPUT = "images"
ROUNDS = 51
SCORING_BATCH = 8


def report(manager: CompressionManager, train: Images, test: Images, compress_rows: int, referee: ModuleType) -> None:
    with tempfile.TemporaryDirectory() as name:
        files = [Path(name) / file for file in ("float.onnx", "compressed/model.onnx", "trained.onnx")]
        original, compressed, trained = files
        featherweight.Model(pretrained()).export(original, export_config(train, "fp32"))
        manager.export(trained, export_config(train, "int8"))
        # Without labels, the budget is on the outputs: so few rows could not resolve a drop in accuracy.
        rows = train.batch(min(compress_rows, len(train)))[0].numpy()
        featherweight.compress(original, {INPUT: rows}, out=compressed.parent)

        sessions, timed = [referee.open_session(file) for file in files], {INPUT: test.batch(ROUNDS)[0].numpy()}
        speedups = referee.speedups(sessions, timed, 1, ROUNDS)
        # A timing of its own: a median of ratios is steadier than a ratio of medians.
        against_compressed = referee.speedups(sessions[1:], timed, 1, ROUNDS)[1]

        answers = [file_answers(file, test, referee) for file in files]
        labels, titles = test.labels.numpy(), ("Float", "Post-training", "Trained with quantization")
        print_header("File", "Integer convolutions", "Speed-up", "MB", "Top-1 accuracy")
        for title, file, speedup, own in zip(titles, files, speedups, answers, strict=True):
            size = f"{referee.megabytes(file):.1f}"
            print_row(title, integer_convolutions(file), f"{speedup:.2f}×", size, percent_equal(own, labels))

    with torch.no_grad():
        converted = torch.cat([manager.model(inputs).argmax(1) for inputs in test.inputs(SCORING_BATCH)]).numpy()
    print(
        f"\nThe trained file runs at {against_compressed:.2f}× the speed of the post-training one, which is "
        f"`featherweight.compress` on {len(rows)} unlabelled rows. Speeds are at batch 1 on one thread, the median of "
        f"{ROUNDS} interleaved rounds. On {len(test):,} images the converted module scores "
        f"{percent_equal(converted, labels)}%, and the trained file gives "
        f"{percent_equal(answers[-1], converted)}% of its top-1 answers.\n"
    )


def export_config(images: Images, dtype: str) -> Torch2ONNXConfig:
    return Torch2ONNXConfig(
        dtype=dtype, example_inputs=images.batch(2)[0], input_names=[INPUT], dynamic_axes={INPUT: {0: "batch"}}
    )


def file_answers(file: Path, images: Images, referee: ModuleType) -> np.ndarray:
    session = referee.open_session(file, machine.cores())
    logits = [session.run(None, {INPUT: inputs.numpy()})[0] for inputs in images.inputs(SCORING_BATCH)]
    return np.concatenate(logits).argmax(1)


def percent_equal(these: np.ndarray, those: np.ndarray) -> str:
    return f"{100 * np.mean(these == those):.1f}"
