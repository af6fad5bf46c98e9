"""What quantization-aware training of ResNet-18 costs, and how fast its result runs.

python -m benchmarks.training.resnet18 --shared FOLDER [--parts step export module]

FOLDER holds tools/referee.py, and data/imagenet-a, -b and -c as <class index>/<name>.jpg at 256 pixels.
Training and calibration see imagenet-a only. Leave the machine idle meanwhile.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from benchmarks.race.judge import load_referee
from benchmarks.training.printing import print_machine
from benchmarks.training.resnet18 import exported, module_speed, step_cost
from benchmarks.training.resnet18.images import read_images
from benchmarks.training.resnet18.training import BRIEF_BATCH, train_briefly
from examples.fashion_mnist.options import positive

PARTS = "step", "export", "module"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shared", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--batches", nargs="+", type=positive, default=[8, 32], help="batch sizes of the timed step")
    parser.add_argument("--rounds", type=positive, default=7, help="timed steps at each batch size")
    parser.add_argument("--steps", type=positive, default=32, help="training steps before conversion")
    parser.add_argument("--range-method", choices=step_cost.RANGE_METHODS, default="moving_average")
    parser.add_argument("--compress-rows", type=positive, default=128, help="rows for the post-training path")
    parser.add_argument("--test-set", choices=("imagenet-b", "imagenet-c"), default="imagenet-b")
    parser.add_argument("--rows", type=positive, default=1000, help="images to score")
    options = parser.parse_args()
    options.referee = options.shared / "tools" / "referee.py"
    if "export" in options.parts and not options.referee.is_file():
        parser.error(f"{options.referee} is missing")
    return options


def main() -> None:
    options = parse()
    needed = max(options.steps * BRIEF_BATCH, options.compress_rows, *options.batches)
    train = read_images(options.shared / "data" / "imagenet-a", needed)
    if "step" in options.parts:
        step_cost.report(train, options.batches, options.rounds)
    if {"export", "module"} & set(options.parts):
        test = read_images(options.shared / "data" / options.test_set, options.rows)
        manager = train_briefly(train, options.steps, options.range_method)
        print(
            f"Trained for {options.steps} steps of {BRIEF_BATCH} images (`{options.range_method}`, BatchNorm frozen), "
            f"and tested on {options.test_set}.\n"
        )
        if "export" in options.parts:
            exported.report(manager, train, test, options.compress_rows, load_referee(options.referee))
        if "module" in options.parts:
            module_speed.report(manager.model.model, test)
    print_machine()


if __name__ == "__main__":
    main()
