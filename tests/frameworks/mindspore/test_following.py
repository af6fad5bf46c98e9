"""However a `construct` is written, the quantized network computes the same."""

import random
from collections import namedtuple
from functools import partial

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn, ops
from mindspore.ops import relu

from featherweight.mindspore import export
from tests.frameworks.mindspore.networks import (
    NO_FOLD,
    Block,
    SimQAT,
    as_if_trained,
    calibrated,
    decibels,
    handlers,
    images,
    run_onnx,
)

FUSED, UNFUSED = ["Conv2dBnWithoutFoldQuant"], ["Conv2dQuant"]
Pair = namedtuple("Pair", "first second")


class Base(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv, self.bn, self.add = nn.Conv2d(2, 2, 3), nn.BatchNorm2d(2), ops.Add()
        self.gain, self.offset = ms.Parameter(ms.Tensor([2.0])), ms.Tensor([0.5])
        self.seen, self.act = [], partial(ops.leaky_relu, alpha=0.3)

    def features(self, x):
        return self.bn(self.conv(x))

    def construct(self, x):
        return self.features(x)


def helper(cell, x):
    return relu(cell.features(x))


class Functional(Base):
    def construct(self, x):
        rows, channels, _, _ = x.shape
        y = ops.Mul()(self.add(helper(self, x), self.offset * 2), self.gain)
        y = ops.dropout(nn.Tanh()(1 - y), p=0.5, training=self.training)
        y = self.act(y[:, ::-1, 1:, ...]).astype(ms.float32) * np.float32(2).item()
        return ops.cat([y, -y], axis=1).reshape((rows, channels * 2, -1))


class Inheriting(Base):
    def construct(self, x, scale=2.0):
        return super().construct(x) * scale if isinstance(self.conv, nn.Conv2d) else x


class InPlace(Base):
    def construct(self, x):
        y = self.features(x)
        rows = width = x.shape[0]
        y += x
        width += 1
        return y + rows / width


class Slicing(nn.Cell):
    def __init__(self):
        super().__init__()
        self.body = nn.SequentialCell(nn.Conv2d(2, 2, 3), nn.BatchNorm2d(2), nn.Tanh())

    def construct(self, x):
        results = [self.body[:2](x)]
        results.append(self.body[-1](results[0]))
        return sum(results)


@pytest.mark.parametrize("kind", [Functional, Inheriting, InPlace, Slicing])
def test_ordinary_code_is_followed(kind, either_mode, caplog):
    network = as_if_trained(kind())
    quantized = calibrated(network)
    found = quantized(images())
    ms.set_context(mode=ms.PYNATIVE_MODE)
    assert decibels(network(images()), found) > 28
    assert handlers(quantized) == FUSED and not caplog.text


def test_parameters_and_the_mode_stay_live():
    quantized = calibrated(Functional())
    before = quantized(images())
    assert (quantized(images()) == before).all()
    assert decibels(before, quantized.set_train(True)(images())) < 10
    quantized.set_train(False).gain.set_data(ms.Tensor([-9.0]))
    assert decibels(before, quantized(images())) < 10


class Branching(Base):
    def construct(self, x):
        return self.features(x) if x.sum() > 0 else -self.features(x)


class Remembering(Base):
    def construct(self, x):
        self.last = self.features(x)
        return self.last


class Appending(Base):
    def construct(self, x):
        self.seen.append(1)
        return self.features(x)


class Drawing(Base):
    def construct(self, x):
        return self.features(x) * (random.random() < 2)


class Masked(Base):
    def construct(self, x, mask=None):
        return self.features(x) if mask is None else self.features(x) * mask


class Starred(Base):
    def construct(self, *inputs):
        return self.features(inputs[0])


class Writing(Base):
    def construct(self, x):
        y = self.features(x)
        y[:, 0] = 0
        return y


class Aliasing(Base):
    def construct(self, x):
        y = alias = self.features(x)
        y += x
        return alias * y


class Named(Base):
    def construct(self, x):
        return Pair(self.features(x), x)


@pytest.mark.parametrize(
    "kind", [Branching, Remembering, Appending, Drawing, Masked, Starred, Writing, Aliasing, Named]
)
def test_other_code_keeps_running_unfused_with_a_warning(kind, caplog):
    network = as_if_trained(kind())
    quantized = calibrated(network)
    assert f"the network ({kind.__name__}) cannot be followed" in caplog.text
    assert handlers(quantized) == UNFUSED and not network.seen and not hasattr(network, "last")
    for x in (images(), -images()):
        assert 20 < decibels(network(x)[0], quantized(x)[0]) < 70


class WithAuxiliaryLoss(nn.Cell):
    def __init__(self):
        super().__init__()
        self.stem = nn.SequentialCell(nn.Conv2d(2, 2, 3), nn.BatchNorm2d(2))
        self.block, self.looped = Block(2), nn.SequentialCell(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2))

    def construct(self, x):
        x = self.block(self.stem(x))
        for cell in self.looped:
            x = cell(x)
        return x * 2 if self.training else x


def test_only_the_cell_that_cannot_be_followed_loses_its_fusion(caplog, tmp_path):
    network = as_if_trained(nn.SequentialCell(WithAuxiliaryLoss(), nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2)))
    quantized = calibrated(network)
    assert "The construct of 0 (WithAuxiliaryLoss) cannot be followed: it branches" in caplog.text
    assert [name for name in handlers(quantized) if name != "ReLU"] == 3 * FUSED + UNFUSED + FUSED
    assert {x.name for x in network.get_parameters()} < {x.name for x in quantized.get_parameters()}
    found, kernels = run_onnx(export(quantized, images(), file_name=tmp_path / "model"), images())
    assert kernels == [True] * 5 and decibels(network(images()), found) > 20


def test_a_network_that_cannot_be_followed_runs_in_graph_mode():
    network = as_if_trained(Masked())
    expected = network(images())
    ms.set_context(mode=ms.GRAPH_MODE)
    assert 20 < decibels(expected, calibrated(network)(images())) < 70


def test_a_branch_that_never_ran_keeps_its_activations_in_float(caplog):
    class Either(Base):
        def __init__(self):
            super().__init__()
            self.other = nn.Conv2d(2, 2, 1)

        def construct(self, x, second=False):
            return self.other(x) if second else self.features(x)

    network = Either()
    converted = SimQAT(NO_FOLD).convert(calibrated(network))
    assert "No training batch reached other" in caplog.text
    assert decibels(network(images(), True), converted(images(), second=True)) > 35
