"""The three splits of the `resnet50` workload, read straight from the images."""

from __future__ import annotations

import random
from pathlib import Path
from typing import Any

from benchmarks.training.resnet18.images import DEVIATION, MEAN, centre
from featherweight.adaptor.mxnet import mx

BATCH = 10


def loader(shared: Path, split: str, rows: int | None = None) -> Any:
    files = sorted(shared.glob("data/imagenet-a/*/*.jpg" if split == "calib" else "data/imagenet-[bc]/*/*.jpg"))
    if not files:
        raise SystemExit(f"Expected the images in {shared}/data/imagenet-a, -b and -c, found none.")
    random.Random(0).shuffle(files)
    files = {"calib": files, "tune": files[0::2], "test": files[1::2]}[split][:rows]
    return mx.gluon.data.DataLoader(mx.gluon.data.SimpleDataset(files).transform(_row), BATCH)


def accuracy(block: Any, rows: Any) -> float:
    metric = mx.metric.Accuracy()
    for images, labels in rows:
        metric.update([labels], [block(images)])
    return metric.get()[1]


def _row(file: Path) -> tuple[Any, int]:
    pixels = (centre(file).transpose(2, 0, 1) / 255 - MEAN.numpy()) / DEVIATION.numpy()
    return pixels.astype("float32"), int(file.parent.name)
