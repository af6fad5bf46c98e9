"""Fine-tunes LeNet-5 and a small residual network in float and with simulated quantization, and exports them.

python -m benchmarks.training.mindspore_qat FOLDER [--split validation] [--networks lenet] [--modes graph]

FOLDER keeps the checkpoints and each run's result, so the command goes on where it stopped.
Graph mode gets --seeds seeds, and PyNative mode one.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from statistics import mean, median
from time import perf_counter

import mindspore as ms
import numpy as np

from benchmarks.race import machine
from benchmarks.training.mindspore_qat.networks import NETWORKS
from benchmarks.training.mindspore_qat.runs import CONFIGS, FLOAT, MODES, Bench, Run
from benchmarks.training.mindspore_qat.training import BATCH, Rows
from benchmarks.training.printing import print_header, print_row
from examples.fashion_mnist import data
from examples.fashion_mnist.options import positive
from featherweight.engine.backends.onnx.runtime import OnnxRuntime

VARIANTS = {"lenet": ["defaults"], "residual": [name for name in CONFIGS if name != "defaults"]}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", type=Path, default=data.DEBIAN_FOLDER)
    parser.add_argument("--split", choices=("test", "validation"), default="test")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--seeds", type=positive, default=3)
    parser.add_argument("--first-steps", type=positive, default=5000, help="steps for the float checkpoints")
    parser.add_argument("--steps", type=positive, default=300, help="steps of each fine-tuning")
    return parser.parse_args()


def report(bench: Bench, network: str, mode: str, seeds: int) -> None:
    floats = [bench.result(Run(network, FLOAT, mode, seed)) for seed in range(seeds)]
    for variant in VARIANTS[network]:
        runs = [bench.result(Run(network, variant, mode, seed)) for seed in range(seeds)]
        before, after, deployed = (
            mean(run[key] for run in group)
            for group, key in ((floats, "accuracy"), (runs, "accuracy"), (runs, "onnx_accuracy"))
        )
        print_row(
            f"{network}, {variant}",
            f"{mode} ({seeds})",
            f"{before:.2f}",
            f"{after:.2f}",
            f"{after - before:+.2f}",
            f"{deployed:.2f}",
            f"{min(run['agreement'] for run in runs):.2f}",
            f"{floats[0]['bytes'] / max(run['bytes'] for run in runs):.2f}×",
            f"{min(run['integer_kernels'] for run in runs)} of {runs[0]['kernels']}",
            f"{speedup(*(bench.folder / group[0]['file'] for group in (floats, runs)), bench.scored_rows):.1f}×",
        )


def speedup(original: Path, quantized: Path, rows: Rows) -> float:
    """One row and one thread, interleaved."""
    sessions, seconds = [OnnxRuntime().open(path) for path in (original, quantized)], ([], [])
    for image in rows.images[:1000]:
        for session, times in zip(sessions, seconds, strict=True):
            started = perf_counter()
            session.run({"x": image[np.newaxis]})
            times.append(perf_counter() - started)
    return median(seconds[0]) / median(seconds[1])


def main() -> None:
    options = parse()
    ms.device_context.cpu.op_tuning.threads_num(1)
    ms.runtime.launch_blocking()  # on few cores, handing each operator to another thread costs more than running it
    splits = data.load(options.data)
    train, scored = (Rows(x.images.numpy(), x.labels.numpy()) for x in (splits.train, getattr(splits, options.split)))
    options.folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(options.folder, train, options.split, scored, options.first_steps, options.steps)
    accuracies = "Float", "Simulated", "Difference", "ONNX int8", "Least agreement"
    print_header("Network", "Mode (seeds)", *accuracies, "Smaller", "Integer kernels", "Faster")
    for mode in options.modes:
        for network in options.networks:
            report(bench, network, mode, options.seeds if mode == "graph" else 1)
    versions = ", ".join(f"{package} {machine.version(package)}" for package in ("mindspore", "onnxruntime"))
    print(f"\n{options.steps} steps of {BATCH} rows; {len(scored.labels)} {options.split} rows.", end=" ")
    print(f"Measured on {machine.cpu()}, one thread; {versions}.")


if __name__ == "__main__":
    main()
