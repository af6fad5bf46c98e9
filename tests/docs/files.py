"""Tiny stand-ins for the files that samples name."""

import numpy as np
from PIL import Image

from tests import graphs
from tests.cli import models


def model(path):
    return models.classifier(path, classes=8)


def rows(path):
    models.labelled_rows(path, model(path.with_name("labeller.onnx")), rows=60)


def photos(path):
    path.mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (8, 20, 20, 3), np.uint8)):
        Image.fromarray(pixels).save(path / f"{index}.png")


def image_model(path):
    text = "g (float[n, 3, 224, 224] x) => (float[n, 8, 7, 7] y) { y = Conv <strides = [32, 32]> (x, w) }"
    graphs.make(text, {"w": (8, 3, 4, 4)}, {}).save(path.parent, path.name)


USUAL = (
    *((name, model) for name in ("model.onnx", "int8.onnx", "other-int8.onnx", "featherweight-out/model.onnx")),
    *((f"{name}.npz", rows) for name in ("rows", "calib", "tune", "test")),
    ("photos", photos),
    ("resnet.onnx", image_model),
)
