import re

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn, ops

from featherweight.engine.backends.mindspore.simulating.quantizers import SimulatedFakeQuantizerPerLayer
from featherweight.engine.backends.mindspore.simulating.simulation import cells_of
from tests.frameworks.mindspore.networks import (
    NO_FOLD,
    ONE_CONV,
    TWO_CONVS,
    Residual,
    SimQAT,
    Tiny,
    as_if_trained,
    calibrated,
    decibels,
    handlers,
    images,
    state,
)

# Compiled from a string, as at a prompt, where there is no source to read.
EXAMPLE = """
from featherweight.mindspore.quantization.simulated_quantization import SimulatedQuantizationAwareTraining
from mindspore import nn

class NetToQuant(nn.Cell):
    def __init__(self):
        super(NetToQuant, self).__init__()
        self.conv, self.bn = nn.Conv2d(1, 6, 5, pad_mode="valid"), nn.BatchNorm2d(6)

    def construct(self, x):
        return self.bn(self.conv(x))

config = {"enable_fusion": True, "quant_delay": 900, "per_channel": (False, True)}
printed = str(SimulatedQuantizationAwareTraining(config).apply(NetToQuant()))
"""


def test_the_printed_network_has_the_documented_structure():
    exec(EXAMPLE, scope := {"__name__": "__main__"})
    printed = scope["printed"]
    assert printed.startswith("NetToQuantOpt(")
    assert re.findall(r"^( +)\((\w+)\): (\w+)", printed, re.MULTILINE) == [
        ("  ", "_handler", "NetToQuant"),
        ("    ", "conv", "Conv2d"),
        ("    ", "bn", "BatchNorm2d"),
        ("  ", "Conv2dBnWithoutFoldQuant", "QuantizeWrapperCell"),
        ("    ", "_handler", "Conv2dBnWithoutFoldQuant"),
        ("      ", "fake_quant_weight", "SimulatedFakeQuantizerPerChannel"),
        ("      ", "batchnorm", "BatchNorm2d"),
        ("    ", "_input_quantizer", "SimulatedFakeQuantizerPerLayer"),
        ("    ", "_output_quantizer", "SimulatedFakeQuantizerPerLayer"),
    ]
    settings = "bit_num=8, symmetric=False, narrow_range=False, ema=False(0.999), per_channel={}, quant_delay=900"
    assert printed.count(settings.format(False)) == 4 and printed.count(settings.format("True(0, 6)")) == 1


def conv():
    return nn.Conv2d(2, 2, 3)


@pytest.mark.parametrize(
    ("cells", "shape", "expected"),
    [
        (lambda: [conv(), nn.BatchNorm2d(2), nn.ReLU()], (2, 4, 4), "Conv2dBnFoldQuantOneConv"),
        (lambda: [conv(), nn.SequentialCell(nn.BatchNorm2d(2))], (2, 4, 4), "Conv2dBnFoldQuantOneConv"),
        (lambda: [conv(), nn.ReLU()], (2, 4, 4), "Conv2dQuant"),
        (lambda: [nn.Dense(4, 3), nn.BatchNorm2d(2), nn.ReLU()], (2, 4, 4), "DenseBnWithoutFoldQuant"),
        (lambda: [nn.Dense(4, 3), nn.BatchNorm1d(3), nn.ReLU()], (4,), "DenseBnFoldQuantOneConv"),
        (lambda: [nn.Dense(4, 3), nn.BatchNorm1d(3)], (3, 4), "DenseBnFoldQuantOneConv"),
        (lambda: [nn.Dense(4, 3), nn.ReLU()], (4,), "DenseQuant"),
        (lambda: [nn.Dense(4, 3, activation="tanh")], (4,), "DenseQuant"),
        (lambda: [nn.Conv2dBnAct(2, 2, 3, has_bn=True, activation="relu")], (2, 4, 4), "Conv2dBnFoldQuantOneConv"),
    ],
)
def test_each_pattern_becomes_one_cell(cells, shape, expected):
    network, x = as_if_trained(nn.SequentialCell(cells())), images(shape=shape)
    quantized = calibrated(network, ONE_CONV, x)
    assert handlers(quantized) == [expected] and len(quantized.cells()) == 2
    assert 28 < decibels(network(x), quantized(x)) < 70


def test_fusion_follows_the_data_and_not_the_order_of_attributes():
    class Crossed(nn.Cell):
        def __init__(self):
            super().__init__()
            self.a, self.bn_b, self.b, self.bn_a = conv(), nn.BatchNorm2d(2), conv(), nn.BatchNorm2d(2)

        def construct(self, x):
            read_twice = self.b(x)
            return ops.ReLU()(self.bn_a(self.a(x))), self.bn_b(read_twice) + read_twice

    network = as_if_trained(Crossed())
    quantized = calibrated(network)
    assert handlers(quantized) == ["Conv2dQuant", "Conv2dBnWithoutFoldQuant"]
    assert quantized.Conv2dBnWithoutFoldQuant.batchnorm is quantized.bn_a
    assert all(decibels(*pair) > 30 for pair in zip(network(images()), quantized(images()), strict=True))
    assert len(cells_of(quantized, SimulatedFakeQuantizerPerLayer)) == 3  # the two layers share their input's


@pytest.mark.parametrize("config", [{}, NO_FOLD, ONE_CONV, TWO_CONVS])
def test_weights_are_kept_and_each_tensor_has_one_quantizer(config):
    network = as_if_trained(Residual())
    before, printed, expected = state(network), str(network), network(images()).asnumpy()
    quantized = calibrated(network, config)
    assert 25 < decibels(expected, quantized(images())) < 70
    # The input, three convolutions, the sum and the average. The max pool and the reshape keep their inputs'.
    assert len(cells_of(quantized, SimulatedFakeQuantizerPerLayer)) == 6
    np.testing.assert_equal({name: state(quantized)[name] for name in before}, before)
    for value in quantized.trainable_params():
        ops.assign(value, value * 2)
    np.testing.assert_equal(state(network), before)
    assert str(network) == printed and not network.training


def test_checkpoints_round_trip_and_a_float_one_loads(tmp_path):
    network, path = as_if_trained(Residual()), str(tmp_path / "saved.ckpt")
    quantized, fresh = calibrated(network, ONE_CONV), SimQAT(ONE_CONV).apply(Residual())
    ms.save_checkpoint(network, path)
    assert ms.load_param_into_net(fresh, ms.load_checkpoint(path))[1] == []
    assert decibels(network(images()), fresh(images())) > 30
    ms.save_checkpoint(quantized, path)
    assert ms.load_param_into_net(fresh, ms.load_checkpoint(path)) == ([], [])
    assert (fresh(images()) == quantized(images())).all()


def test_a_state_dict_has_the_keys_of_a_checkpoint():
    source, trained = as_if_trained(Residual()), calibrated(Residual())
    assert trained.state_dict().keys() == state(trained).keys()
    quantized = SimQAT(NO_FOLD).apply(Residual())
    missing, unexpected = quantized.load_state_dict(source.state_dict() | {"other": images()}, strict=False)
    assert (set(missing), unexpected) == (state(trained).keys() - state(source).keys(), ["other"])
    np.testing.assert_equal({name: state(quantized)[name] for name in state(source)}, state(source))
    outer = [nn.WithLossCell(x, nn.MSELoss()) for x in (quantized, trained)]
    outer[0].load_state_dict(outer[1].state_dict())
    np.testing.assert_equal(state(quantized), state(trained))


def test_parameters_have_their_float_names_inside_another_cell_too():
    def names(inner):
        return set(state(nn.SequentialCell(nn.SequentialCell(inner))))

    assert names(Tiny()) < names(SimQAT().apply(Tiny()))


def test_a_users_attributes_and_set_train_are_kept():
    class Frozen(Tiny):
        classes = 3

        def set_train(self, mode=True):
            super().set_train(mode).bn.set_train(False)
            return self

    quantized = SimQAT(NO_FOLD).apply(Frozen()).set_train()
    quantized(images())
    assert quantized.classes == 3 and not quantized.bn.moving_mean.asnumpy().any()


def test_bad_networks_are_refused():
    quantized = SimQAT().apply(Tiny())
    with pytest.raises(TypeError, match="Cell"):
        SimQAT().apply(Tiny)
    for network in (quantized, nn.SequentialCell(quantized)):
        with pytest.raises(ValueError, match="already quantized"):
            SimQAT().apply(network)
    with pytest.raises(ValueError, match="nothing to quantize"):
        SimQAT().apply(nn.SequentialCell(nn.ReLU()))


def test_other_layers_stay_in_float_with_a_warning(caplog):
    network = nn.SequentialCell(nn.Conv2dTranspose(2, 2, 3), conv(), conv())
    network[2].register_forward_hook(lambda cell, inputs, output: output * 2)
    assert decibels(network(images()), calibrated(network)(images())) > 30
    assert "In float stay: 0.weight, 2.weight." in caplog.text
