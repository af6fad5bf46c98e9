"""Accuracy on Fashion-MNIST after pruning and after distillation, and the speed that removing channels gains.

python -m benchmarks.training.pruned --checkpoint float.safetensors --keep FOLDER
python -m benchmarks.training.pruned --checkpoint float.safetensors --keep FOLDER --methods speed --shared FOLDER

`speed` times the files that `int8` and `slim` left in the kept folder, so it can wait for an idle machine.
"""

from __future__ import annotations

import argparse
import contextlib
import copy
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

import featherweight
from benchmarks.race.judge import load_referee
from benchmarks.training.printing import print_header, print_machine, print_row
from examples.fashion_mnist import slimming
from examples.fashion_mnist.data import Split
from examples.fashion_mnist.deployment import INPUT, export_config, file_accuracy
from examples.fashion_mnist.fine_tuning import fine_tune
from examples.fashion_mnist.float_training import accuracy, load_or_train
from examples.fashion_mnist.network import FashionNet
from examples.fashion_mnist.options import benchmark_parser, load_data
from featherweight.config import QuantizationAwareTrainingConfig, WeightPruningConfig
from featherweight.training import CallBacks, prepare_compression

SPARSE_EPOCHS, SPARSE_RATE = 2, 0.05
STUDENT_WIDTH, STUDENT_EPOCHS, STUDENT_RATE = 8, 20, 0.1
ROUNDS = 1001


def sparse(network: nn.Module, rows: Split, seed: int) -> nn.Module:
    steps = SPARSE_EPOCHS * len(rows.shuffled(seed))
    config = WeightPruningConfig(pattern="1x1", end_step=max(steps // 2, 1), pruning_frequency=max(steps // 40, 1))
    manager = prepare_compression(copy.deepcopy(network), config)
    fine_tune(manager.model, manager.callbacks, rows, SPARSE_EPOCHS, SPARSE_RATE, seed)
    return manager.model


def int8(network: nn.Module, rows: Split, seed: int) -> nn.Module:
    """Only to be timed, so a few steps do. Its first convolution stays in float too, which makes it faster."""
    config = QuantizationAwareTrainingConfig(op_name_dict=slimming.FLOAT_STEM)
    manager = prepare_compression(copy.deepcopy(network), config)
    fine_tune(manager.model, manager.callbacks, rows[:2048], rate=0, seed=seed)
    return manager.model


def slim(network: nn.Module, rows: Split, seed: int) -> nn.Module:
    return slimming.recovered(slimming.pruned(network, rows, seed), network, rows, seed=seed)


def student(teacher: nn.Module | None, rows: Split, seed: int) -> nn.Module:
    """From scratch, on a tenth of the rows. The teacher sees no others."""
    torch.manual_seed(seed)
    model, few = FashionNet(STUDENT_WIDTH), rows[torch.randperm(len(rows))[: len(rows) // 10]]
    callbacks = prepare_compression(model, slimming.learning_from(teacher)).callbacks if teacher else CallBacks([])
    fine_tune(model, callbacks, few, STUDENT_EPOCHS, STUDENT_RATE, seed)
    return model


METHODS: dict[str, tuple[str, Callable[[nn.Module, Split, int], nn.Module]]] = {
    "sparse": ("90% unstructured sparsity", sparse),
    "int8": ("int8 alone, calibrated only", int8),
    "slim": ("Channels pruned, distilled, int8", slim),
    "alone": ("Small student, 10% of the rows", lambda _, rows, seed: student(None, rows, seed)),
    "taught": ("The same student, distilled", student),
}


def parse() -> argparse.Namespace:
    parser = benchmark_parser(__doc__)
    parser.add_argument("--keep", type=Path, required=True, metavar="FOLDER", help="for the exported files")
    parser.add_argument("--shared", type=Path, metavar="FOLDER", help="holds tools/referee.py, for `speed`")
    parser.add_argument("--methods", nargs="+", choices=[*METHODS, "speed"], default=list(METHODS))
    options = parser.parse_args()
    if "speed" in options.methods and options.shared is None:
        parser.error("speed needs --shared")
    return options


def print_speed(options: argparse.Namespace, split: Split, seeds: range) -> None:
    referee = load_referee(options.shared / "tools" / "referee.py")
    print_header("Batch", *(f"Seed {seed}" for seed in seeds))
    for batch in (1, 32):
        pairs = (
            [referee.open_session(options.keep / f"{name}-{seed}.onnx") for name in ("int8", "slim")] for seed in seeds
        )
        ratios = [referee.speedups(pair, {INPUT: split.images.numpy()}, batch, ROUNDS // batch)[1] for pair in pairs]
        print_row(batch, *(f"{ratio:.2f}×" for ratio in ratios))
    print("\nThe pruned file's speed over that of int8 alone, on one thread, interleaved.\n")


def main() -> None:
    options = parse()
    data = load_data(options)
    split, seeds = getattr(data, options.split), range(1, options.seeds + 1)
    with contextlib.redirect_stdout(sys.stderr):  # progress is no part of the table
        network = load_or_train(options.checkpoint, data, options.float_epochs)

    print_header("Method", *(f"Seed {seed}" for seed in seeds), "Mean", "Parameters", "Zeros")
    for name in filter(options.methods.__contains__, METHODS):
        (title, method), scores = METHODS[name], []
        for seed in seeds:
            model, file = featherweight.Model(method(network, data.train, seed)), options.keep / f"{name}-{seed}.onnx"
            model.export(file, export_config(data.train, "int8" if model.q_config else "fp32"))
            scores.append(file_accuracy(file, split))
        size, zeros = sum(weight.numel() for weight in model.parameters()), model.report_sparsity()[1]
        print_row(title, *(f"{x:.2f}" for x in (*scores, statistics.mean(scores))), f"{size:,}", f"{zeros:.1f}%")
    print(
        f"\nTop-1 accuracy in percent of each exported file in ONNX Runtime, on {len(split):,} {options.split} rows. "
        f"The float checkpoint scores {accuracy(network, split):.2f}.\n"
    )
    if "speed" in options.methods:
        print_speed(options, split, seeds)
    print_machine()


if __name__ == "__main__":
    main()
