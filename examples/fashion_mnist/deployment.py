"""Exports to ONNX, and measures the files with plain ONNX Runtime."""

import os
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from examples.fashion_mnist.data import Split
from featherweight.config import Torch2ONNXConfig

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime as ort

INPUT = "images"


def export_config(rows: Split, dtype: str = "int8") -> Torch2ONNXConfig:
    return Torch2ONNXConfig(
        dtype=dtype, example_inputs=rows.images[:2], input_names=[INPUT], dynamic_axes={INPUT: {0: "batch"}}
    )


def open_session(path: Path) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def file_accuracy(path: Path, split: Split) -> float:
    """Top-1 accuracy in percent."""
    session = open_session(path)
    logits = np.concatenate([session.run(None, {INPUT: images.numpy()})[0] for images in split.images.split(250)])
    return 100 * float(np.mean(logits.argmax(1) == split.labels.numpy()))


def microseconds(paths: Sequence[Path], split: Split) -> list[float]:
    """Each file's median time for one image. They take turns, so that a busy moment slows them alike."""
    sessions = [open_session(path) for path in paths]
    times: list[list[float]] = [[] for _ in paths]
    for image in split.images[:1000].split(1):
        feed = {INPUT: image.numpy()}
        for session, own in zip(sessions, times, strict=True):
            start = time.perf_counter()
            session.run(None, feed)
            own.append(time.perf_counter() - start)
    return [1e6 * statistics.median(own) for own in times]


def print_files(files: Sequence[Path], test: Split) -> None:
    print(f"\nIn ONNX Runtime, on {len(test):,} test rows; times are for one image on one thread:")
    for file, own in zip(files, microseconds(files, test), strict=True):
        print(f"{file}: {file_accuracy(file, test):.2f}%, {file.stat().st_size / 1e3:.0f} kB, {own:.0f} us")
