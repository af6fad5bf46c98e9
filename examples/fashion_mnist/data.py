"""Reads Fashion-MNIST (Han Xiao, Kashif Rasul and Roland Vollgraf, 2017) from its four idx.gz files."""

import gzip
import math
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
VALIDATION_ROWS = 5000
UNSIGNED_BYTES = b"\0\0\x08"  # how an idx file of uint8 starts


class DataError(Exception):
    """The data set is missing or damaged."""


@dataclass(frozen=True)
class Split:
    images: torch.Tensor  # float32 [rows, 1, 28, 28], from 0 to 1
    labels: torch.Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | torch.Tensor) -> "Split":
        return Split(self.images[rows], self.labels[rows])

    def shuffled(self, seed: int, batch_size: int = 128) -> DataLoader:
        """Batches in an order that depends on the seed alone, so that two runs can be paired."""
        rows = TensorDataset(self.images, self.labels)
        return DataLoader(rows, batch_size, shuffle=True, generator=torch.Generator().manual_seed(seed))


@dataclass(frozen=True)
class FashionMnist:
    train: Split
    validation: Split  # the end of the training file: tune on this
    test: Split  # only for reporting


def load(folder: Path = DEBIAN_FOLDER, rows: int | None = None) -> FashionMnist:
    """The three splits, each cut to its first `rows` rows."""
    train, test = read_split(folder, "train"), read_split(folder, "t10k")
    return FashionMnist(train[:-VALIDATION_ROWS][:rows], train[-VALIDATION_ROWS:][:rows], test[:rows])


def read_split(folder: Path, prefix: str) -> Split:
    images = read_idx(folder / f"{prefix}-images-idx3-ubyte.gz")
    labels = read_idx(folder / f"{prefix}-labels-idx1-ubyte.gz")
    if len(images) != len(labels):
        raise DataError(f"The {prefix} files in {folder} hold {len(images)} images but {len(labels)} labels.")
    return Split(torch.tensor(images).unsqueeze(1) / 255, torch.tensor(labels, dtype=torch.int64))


def read_idx(path: Path) -> np.ndarray:
    if not path.is_file():
        raise DataError(
            f"{path} is missing. Run `apt-get install dataset-fashion-mnist`, or give --data a folder with the "
            "four idx.gz files from https://github.com/zalandoresearch/fashion-mnist."
        )
    try:
        content = gzip.decompress(path.read_bytes())
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path} cannot be read: {error}") from error
    if len(content) < 4 or not content.startswith(UNSIGNED_BYTES):
        raise DataError(f"{path} is not an idx file of bytes.")
    start = 4 + 4 * content[3]
    shape = [int.from_bytes(content[at : at + 4], "big") for at in range(4, start, 4)]
    if len(content) != start + math.prod(shape):
        raise DataError(f"{path} does not hold the {shape} values that its header announces.")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
