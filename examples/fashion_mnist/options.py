"""The command-line options that choose the data and the float checkpoint."""

import argparse
from pathlib import Path

from examples.fashion_mnist import data, float_training


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of 1 or more, found {text!r}")
    return int(text)


def training_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=data.DEBIAN_FOLDER, help="folder of the four idx.gz files")
    parser.add_argument("--rows", type=positive, help="use only this many rows of each split, for a quick trial")
    parser.add_argument("--float-epochs", type=positive, default=float_training.EPOCHS, help="for a new checkpoint")
    return parser


def example_parser(description: str) -> argparse.ArgumentParser:
    parser = training_parser(description)
    parser.add_argument("--out", type=Path, default=Path("featherweight-out/fashion-mnist"))
    parser.add_argument("--checkpoint", type=Path, help="float weights, trained if absent (OUT/float.safetensors)")
    parser.add_argument("--epochs", type=positive, default=1, help="epochs of fine-tuning")
    return parser


def benchmark_parser(description: str) -> argparse.ArgumentParser:
    parser = training_parser(description)
    parser.add_argument("--checkpoint", type=Path, required=True, help="float weights, trained if absent")
    parser.add_argument("--seeds", type=positive, default=3, help="how many runs of each method")
    parser.add_argument("--split", choices=("test", "validation"), default="test", help="tune on validation only")
    return parser


def load_data(options: argparse.Namespace) -> data.FashionMnist:
    try:
        return data.load(options.data, options.rows)
    except data.DataError as error:
        raise SystemExit(str(error)) from error
