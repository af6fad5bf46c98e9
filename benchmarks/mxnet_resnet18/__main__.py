"""python -m benchmarks.mxnet_resnet18 --shared FOLDER --models FOLDER

Makes and scores each model that the second folder lacks, and then times them all on one thread.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

os.environ["OMP_NUM_THREADS"] = "1"

from benchmarks.mxnet_resnet18.models import ENVIRONMENTS, MODELS, build, load
from benchmarks.mxnet_resnet18.splits import loader
from benchmarks.race import machine
from benchmarks.training.printing import print_header, print_row
from benchmarks.training.resnet18.timing import interleave, milliseconds

BATCHES = 1, 4
PEER_ALLOWANCE = 0.02  # of accuracy on the test split


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True, help="the folder with data/imagenet-a, -b and -c")
    parser.add_argument("--models", type=Path, required=True, help="where the models and their scores are kept")
    parser.add_argument("--weights", type=Path, help="timm's model.safetensors, if it is not to be downloaded")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--build", choices=MODELS, help="make that model, and time nothing")
    args = parser.parse_args()
    args.models.mkdir(parents=True, exist_ok=True)
    if args.build:
        build(args.build, args.shared, args.models, args.weights)
        return
    for name in MODELS:
        if not (args.models / f"{name}.json").exists():
            command = [sys.executable, "-m", __package__, *sys.argv[1:], "--build", name]
            subprocess.run(command, env=os.environ | ENVIRONMENTS.get(name, {}), check=True)
    report(args.models, next(iter(loader(args.shared, "test")))[0], args.rounds)


def report(folder: Path, images: Any, rounds: int) -> None:
    facts = {name: json.loads((folder / f"{name}.json").read_text()) for name in MODELS}
    times, started = {}, time.perf_counter()
    for batch in BATCHES:
        jobs = [partial(_run, load(folder, name), images[:batch].copy()) for name in MODELS]
        times[batch] = dict(zip(MODELS, interleave(jobs, rounds), strict=True))

    def speed(name: str, over: str, batch: int) -> float:
        return statistics.median(a / b for a, b in zip(times[batch][over], times[batch][name], strict=True))

    print_header("Model", "Int8 layers", "Tune", "Test", *(f"Batch {batch}" for batch in BATCHES))
    for name, title in MODELS.items():
        speeds = (f"{milliseconds(times[x][name])} ms, {speed(name, 'float', x):.2f}×" for x in BATCHES)
        print_row(title, facts[name]["layers"], *(f"{100 * facts[name][x]:.2f}" for x in ("tune", "test")), *speeds)
    print()
    for peer in (name for name in MODELS if name.startswith("own")):
        lost = facts["float"]["test"] - facts[peer]["test"]
        ratios = " and ".join(f"{speed('fit', peer, batch):.2f}× at batch {batch}" for batch in BATCHES)
        print(f"fit against {MODELS[peer]}{'' if lost <= PEER_ALLOWANCE else ', which loses over 2 points'}: {ratios}.")
    print(f"\nMeasured on {machine.cpu()}, one thread, MXNet {machine.version('mxnet')}.", end=" ")
    print(f"Timing took {time.perf_counter() - started:.0f} s.")


def _run(block: Any, images: Any) -> None:
    block(images).wait_to_read()


if __name__ == "__main__":
    main()
