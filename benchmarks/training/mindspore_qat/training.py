"""Trains with `mindspore.Model.train`, on batches whose order depends on the seed alone."""

from __future__ import annotations

import math
from dataclasses import dataclass

import mindspore as ms
import numpy as np
from mindspore import nn

BATCH = 64
_SCORED_AT_ONCE = 250


@dataclass(frozen=True)
class Rows:
    images: np.ndarray
    labels: np.ndarray


def train(network: nn.Cell, rows: Rows, steps: int, rate: float, seed: int) -> None:
    """SGD with momentum, and a rate that falls to zero along a cosine."""
    random = np.random.default_rng(seed)
    epochs = math.ceil(steps * BATCH / len(rows.labels))
    order = np.concatenate([random.permutation(len(rows.labels)) for _ in range(epochs)])[: steps * BATCH]
    batches = [(rows.images[picked], rows.labels[picked].astype(np.int32)) for picked in order.reshape(steps, BATCH)]
    dataset = ms.dataset.GeneratorDataset(batches, ["images", "labels"], shuffle=False)
    rates = [rate * (1 + math.cos(math.pi * step / steps)) / 2 for step in range(steps)]
    optimizer = nn.Momentum(network.trainable_params(), rates, 0.9)
    ms.Model(network, nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean"), optimizer).train(1, dataset)


def answers(network: nn.Cell, rows: Rows) -> np.ndarray:
    network.set_train(False)
    batches = np.split(rows.images, range(_SCORED_AT_ONCE, len(rows.images), _SCORED_AT_ONCE))
    return np.concatenate([network(ms.Tensor(batch)).asnumpy().argmax(1) for batch in batches])
