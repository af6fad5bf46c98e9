"""The files to beat, and each file's accuracy and speed as the referee finds them."""

from __future__ import annotations

import argparse
import copy
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, DataCollatorWithPadding

from benchmarks.race.judge import load_referee
from benchmarks.trainer import data
from benchmarks.training.printing import print_header, print_machine, print_row
from featherweight import quantization
from featherweight.config import PostTrainingQuantConfig, Torch2ONNXConfig
from featherweight.model import Model

FILES = {
    "Float": "float.onnx",
    "int8 alone, static": "static.onnx",
    "int8 alone, dynamic": "dynamic.onnx",
    "Pruned, distilled and int8": "compressed.onnx",
}
CALIBRATION_ROWS = 128
ROUNDS = 101


def export_baselines(options: argparse.Namespace) -> None:
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForSequenceClassification.from_pretrained(options.model)
    rows = data.training_slice(options.data, tokenizer, CALIBRATION_ROWS)
    inputs = [{name: row[name] for name in data.INPUTS} for row in rows]
    loader = torch.utils.data.DataLoader(inputs, 8, collate_fn=lambda x: dict(DataCollatorWithPadding(tokenizer)(x)))
    axes = {name: {0: "batch", 1: "tokens"} for name in data.INPUTS}
    settings = {"example_inputs": next(iter(loader)), "opset_version": 17, "dynamic_axes": axes}
    Model(model).export(options.out / "float.onnx", Torch2ONNXConfig("fp32", **settings))
    for approach in ("static", "dynamic"):
        conf = PostTrainingQuantConfig(approach=approach, calibration_sampling_size=CALIBRATION_ROWS)
        quantized = quantization.fit(copy.deepcopy(model), conf, calib_dataloader=loader)
        quantized.export(options.out / f"{approach}.onnx", Torch2ONNXConfig("int8", **settings))


def print_accuracy(options: argparse.Namespace) -> None:
    referee, rows = load_referee(options.referee), _rows(options)
    print_header("File", f"Accuracy on {options.split}", "Agreement with float", "MB", "Integer and float kernels")
    original = None
    for name, path in _files(options).items():
        session = referee.open_session(path)
        feeds = (referee.without_padding(referee.feed(session, rows, row, 1)) for row in range(len(rows["label"])))
        answers = np.array([session.run(None, feed)[0].argmax() for feed in feeds])
        original = answers if original is None else original
        shares = (f"{np.mean(answers == x):.2%}" for x in (rows["label"], original))
        print_row(name, *shares, f"{referee.megabytes(path):.0f}", "{}, {}".format(*referee.count_kernels(path)))


def print_speed(options: argparse.Namespace) -> None:
    referee, rows, files = load_referee(options.referee), _rows(options), _files(options)
    sessions = [referee.open_session(path) for path in files.values()]
    print_header("File", "Speed-up")
    for name, speedup in zip(files, referee.speedups(sessions, rows, 1, ROUNDS), strict=True):
        print_row(name, f"{speedup:.2f}×")
    print_machine()


def _rows(options: argparse.Namespace) -> dict[str, np.ndarray]:
    return data.arrays(options.data, options.split, AutoTokenizer.from_pretrained(options.model))


def _files(options: argparse.Namespace) -> dict[str, Path]:
    files = {name: options.out / file for name, file in FILES.items()}
    if missing := [str(path) for path in files.values() if not path.exists()]:
        raise SystemExit(f"No {missing[0]}: run the stages train and baselines first.")
    return files
