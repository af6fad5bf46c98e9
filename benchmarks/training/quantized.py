"""Accuracy on Fashion-MNIST: training with quantization, against the same training in float and against none.

python -m benchmarks.training.quantized --checkpoint float.safetensors
python -m benchmarks.training.quantized --checkpoint float.safetensors --methods float qat4 --split validation
"""

from __future__ import annotations

import argparse
import contextlib
import copy
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

import featherweight
from benchmarks.training.kernels import integer_convolutions
from benchmarks.training.printing import print_header, print_machine, print_row
from examples.fashion_mnist.data import Split
from examples.fashion_mnist.deployment import export_config, file_accuracy
from examples.fashion_mnist.fine_tuning import RATE, fine_tune
from examples.fashion_mnist.float_training import accuracy, load_or_train
from examples.fashion_mnist.options import benchmark_parser, load_data, positive
from featherweight import quantization
from featherweight.config import PostTrainingQuantConfig, QuantizationAwareTrainingConfig
from featherweight.training import CallBacks, prepare_compression

CALIBRATION_ROWS = 512
FOUR_BITS = {".*": {"weight": {"bits": 4}}}
CORRECTIONS = {"fast_bias_correction": True, "weight_correction": True}


@dataclass(frozen=True)
class Run:
    network: nn.Module  # a copy, which the method may change
    rows: Split
    epochs: int
    rate: float
    seed: int
    file: Path


def in_float(run: Run) -> None:
    fine_tune(run.network, CallBacks([]), run.rows, run.epochs, run.rate, run.seed)
    featherweight.Model(run.network).export(run.file, export_config(run.rows, "fp32"))


def with_quantization(run: Run, **settings: Any) -> None:
    manager = prepare_compression(run.network, QuantizationAwareTrainingConfig(**settings))
    fine_tune(manager.model, manager.callbacks, run.rows, run.epochs, run.rate, run.seed)
    manager.export(run.file, export_config(run.rows))


def after_training(run: Run, **settings: Any) -> None:
    config = PostTrainingQuantConfig(calibration_sampling_size=CALIBRATION_ROWS, **settings)
    # A constant score accepts the first trial. Left to its own goal, `fit` would hand layers back to float.
    result = quantization.fit(run.network, config, run.rows.shuffled(run.seed), eval_func=lambda _: 1.0)
    if result is None:
        raise SystemExit("quantization.fit returned no model.")
    result.export(run.file, export_config(run.rows))


METHODS: dict[str, tuple[str, Callable[[Run], None]]] = {
    "float": ("Fine-tuned in float", in_float),
    "qat8": ("int8, trained, moving average", with_quantization),
    "qat8-learned": ("int8, trained, learned ranges", partial(with_quantization, range_method="learned")),
    "ptq8": ("int8, post-training", after_training),
    "qat4": ("4-bit weights, trained, moving average", partial(with_quantization, op_type_dict=FOUR_BITS)),
    "qat4-learned": (
        "4-bit weights, trained, learned ranges",
        partial(with_quantization, op_type_dict=FOUR_BITS, range_method="learned"),
    ),
    "ptq4": ("4-bit weights, post-training", partial(after_training, op_type_dict=FOUR_BITS)),
    "ptq4-corrected": (
        "4-bit weights, post-training with weight and bias correction",
        partial(after_training, op_type_dict=FOUR_BITS, recipes=CORRECTIONS),
    ),
}


def parse() -> argparse.Namespace:
    parser = benchmark_parser(__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS), help="rows of the table")
    parser.add_argument("--epochs", type=positive, default=1, help="epochs of fine-tuning")
    parser.add_argument("--rate", type=float, default=RATE, help="learning rate at its start")
    return parser.parse_args()


def main() -> None:
    options = parse()
    data = load_data(options)
    split, seeds = getattr(data, options.split), range(1, options.seeds + 1)
    with contextlib.redirect_stdout(sys.stderr):  # progress is no part of the table
        network = load_or_train(options.checkpoint, data, options.float_epochs)

    print_header("Method", *(f"Seed {seed}" for seed in seeds), "Mean", "Against float", "Integer convolutions")
    means: dict[str, float] = {}
    for name in filter(options.methods.__contains__, METHODS):
        title, method = METHODS[name]
        scores, kernels = [], set()
        for seed in seeds:
            with tempfile.TemporaryDirectory() as folder:
                file = Path(folder) / "model.onnx"
                method(Run(copy.deepcopy(network), data.train, options.epochs, options.rate, seed, file))
                scores.append(file_accuracy(file, split))
                kernels.add(integer_convolutions(file))
        means[name] = statistics.mean(scores)
        change = f"{means[name] - means['float']:+.2f}" if "float" in means else "–"
        print_row(title, *(f"{score:.2f}" for score in (*scores, means[name])), change, ", ".join(sorted(kernels)))

    print(
        f"\nTop-1 accuracy in percent of each exported file in ONNX Runtime, on {len(split):,} {options.split} rows. "
        f"Every run starts from one float checkpoint, which scores {accuracy(network, split):.2f}. "
        f"Fine-tuning: {options.epochs} × {len(data.train):,} rows, at a rate that falls from {options.rate:g} to 0; "
        "a seed gives every method the same batches. Against float compares with the fine-tuned float mean. "
        f"Post-training quantization takes its first trial, on {min(CALIBRATION_ROWS, len(data.train))} rows "
        "that the seed draws.\n"
    )
    print_machine()


if __name__ == "__main__":
    main()
