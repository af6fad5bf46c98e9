"""Reads a folder of `<class index>/<name>.jpg` as ResNet-18's inputs."""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

SIDE = 224
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)

Batch = tuple[torch.Tensor, torch.Tensor]


@dataclass(frozen=True)
class Images:
    pixels: torch.Tensor  # bytes, which take a quarter of the memory of the inputs
    labels: torch.Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def batch(self, size: int, start: int = 0) -> Batch:
        """Exactly `size` rows, going round to the first after the last."""
        rows = torch.arange(start, start + size) % len(self)
        return (self.pixels[rows] / 255 - MEAN) / DEVIATION, self.labels[rows]

    def inputs(self, size: int) -> Iterator[torch.Tensor]:
        """Every row once."""
        return (self.batch(min(size, len(self) - start), start)[0] for start in range(0, len(self), size))


def read_images(folder: Path, limit: int) -> Images:
    files = sorted(folder.glob("*/*.jpg"))
    if not files:
        raise SystemExit(f"Expected images as {folder}/<class index>/<name>.jpg, found none.")
    files = random.Random(0).sample(files, min(limit, len(files)))
    pixels = torch.from_numpy(np.stack([centre(file) for file in files])).permute(0, 3, 1, 2).contiguous()
    return Images(pixels, torch.tensor([int(file.parent.name) for file in files]))


def centre(file: Path) -> np.ndarray:
    with Image.open(file) as image:
        left, top = ((side - SIDE) // 2 for side in image.size)
        return np.asarray(image.convert("RGB").crop((left, top, left + SIDE, top + SIDE)))
