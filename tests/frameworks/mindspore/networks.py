"""Small networks, and what the tests do with them."""

import mindspore as ms
import numpy as np
from mindspore import nn, ops

from featherweight.engine.backends.mindspore.simulating.simulation import cells_of
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.mindspore.quantization import SimulatedQuantizationAwareTraining as SimQAT
from featherweight.mindspore.quantization.simulated_quantization import QuantizeWrapperCell

NO_FOLD = {"enable_fusion": True}
ONE_CONV = NO_FOLD | {"bn_fold": True}
TWO_CONVS = ONE_CONV | {"one_conv_fold": False}


class Block(nn.Cell):
    def __init__(self, channels):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(channels, channels, 3), nn.BatchNorm2d(channels)
        self.conv2, self.bn2 = nn.Conv2d(channels, channels, 1), nn.BatchNorm2d(channels)
        self.relu = nn.ReLU()

    def construct(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += x
        return self.relu(out)


class Residual(nn.Cell):
    def __init__(self):
        super().__init__()
        stem = nn.Conv2d(2, 4, 3, has_bias=True), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2, 2)
        self.stem, self.blocks, self.head = nn.SequentialCell(*stem), nn.CellList([Block(4)]), nn.Dense(16, 3)

    def construct(self, images):
        x = self.stem(images)
        for block in self.blocks:
            x = block(x)
        x = ops.avg_pool2d(x, 2, 2)
        return self.head(x.view(x.shape[0], -1))


class Tiny(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv, self.bn, self.head = nn.Conv2d(2, 4, 3, 2), nn.BatchNorm2d(4), nn.Dense(64, 3)

    def construct(self, x):
        return self.head(ops.flatten(ops.relu(self.bn(self.conv(x)))))


def images(rows=8, seed=0, shape=(2, 8, 8)):
    return ms.Tensor(np.random.default_rng(seed).normal(size=(rows, *shape)).astype(np.float32))


def as_if_trained(network):
    """With statistics that differ by channel, and gammas of both signs."""
    random = np.random.default_rng(0)
    for norm in cells_of(network, nn.BatchNorm1d | nn.BatchNorm2d):
        size = norm.num_features
        gamma = random.uniform(0.5, 2, size) * (-1) ** np.arange(size)
        values = gamma, random.normal(0.2, 0.2, size), random.normal(0, 0.2, size), random.uniform(0.5, 2, size)
        for name, value in zip(("gamma", "beta", "moving_mean", "moving_variance"), values, strict=True):
            getattr(norm, name).set_data(ms.Tensor(value, ms.float32))
    return network


def calibrated(network, config=NO_FOLD, *inputs):
    """Quantized, with the ranges of one batch and with the statistics that it had."""
    quantized = SimQAT({"freeze_bn": 0} | config).apply(network)
    quantized.set_train(True)(*(inputs or [images()]))
    return quantized.set_train(False)


def handlers(network):
    return [type(cell._handler).__name__ for cell in cells_of(network, QuantizeWrapperCell)]


def state(network):
    return {value.name: value.asnumpy().copy() for value in network.get_parameters()}


def decibels(expected, found):
    expected, found = (x.asnumpy() if isinstance(x, ms.Tensor) else x for x in (expected, found))
    assert expected.shape == found.shape
    return 10 * np.log10(np.square(expected).sum() / (np.square(expected - found).sum() + 1e-20))


def run_onnx(path, *inputs):
    """Its outputs, and for each kernel that reads weights whether it is an integer one."""
    session = OnnxRuntime().open(path)
    feeds = {x.name: value.asnumpy() for x, value in zip(session.native.get_inputs(), inputs, strict=True)}
    kernels = [kernel.integer for kernel in OnnxRuntime().kernels(path, [feeds]) if kernel.reads_weight]
    return *session.run(feeds).values(), kernels


def labelled(batches):
    """The label is the largest of three pixels."""
    rows = [images(16, seed).asnumpy() for seed in range(batches)]
    return [(x, x[:, 0, 2, 2:5].argmax(1).astype(np.int32)) for x in rows]


def fit(network, batches, callbacks=None):
    dataset = ms.dataset.GeneratorDataset(batches, ["images", "labels"], shuffle=False)
    loss = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    ms.Model(network, loss, nn.SGD(network.trainable_params(), 0.05)).train(1, dataset, callbacks=callbacks)
