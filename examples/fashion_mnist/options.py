"""The command-line options that choose the data and the float checkpoint."""

import argparse
from pathlib import Path

from examples.fashion_mnist import data, fine_tuning, float_training


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of 1 or more, found {text!r}")
    return int(text)


def training_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=data.DEBIAN_FOLDER, help="folder of the four idx.gz files")
    parser.add_argument("--rows", type=positive, help="use only this many rows of each split, for a quick trial")
    parser.add_argument("--float-epochs", type=positive, default=float_training.EPOCHS, help="for a new checkpoint")
    parser.add_argument("--epochs", type=positive, default=1, help="epochs of fine-tuning")
    parser.add_argument("--rate", type=float, default=fine_tuning.RATE, help="learning rate at its start")
    return parser


def load_data(options: argparse.Namespace) -> data.FashionMnist:
    try:
        return data.load(options.data, options.rows)
    except data.DataError as error:
        raise SystemExit(str(error)) from error
