"""A scikit-learn pipeline as skl2onnx exports it by default: a label, and probabilities in a ZipMap."""

from __future__ import annotations

import gzip
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.exporters.models.sources import Sources
from benchmarks.race.builders.job import Arrays

TRAINING_ROWS = 20000


def perceptron(sources: Sources, model: Path) -> Iterator[Arrays]:
    images, labels = _read(sources, "train-images-idx3", 16), _read(sources, "train-labels-idx1", 8)
    images = images.reshape(len(labels), -1)[:TRAINING_ROWS].astype(np.float32)
    pipeline = make_pipeline(StandardScaler(), MLPClassifier((256, 128), early_stopping=True, random_state=0))
    pipeline.fit(images, labels[:TRAINING_ROWS].astype(np.int64))
    model.write_bytes(to_onnx(pipeline, images[:1]).SerializeToString())
    unseen = _read(sources, "t10k-images-idx3", 16).reshape(-1, images.shape[1])
    yield from ({"X": row.astype(np.float32)} for row in unseen)


def _read(sources: Sources, name: str, header: int) -> np.ndarray:
    path = sources.fashion_mnist / f"{name}-ubyte.gz"
    if not path.is_file():
        raise SystemExit(f"No {path}. Install Debian's dataset-fashion-mnist, or name its folder with --fashion-mnist.")
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)
