import mindspore as ms
import numpy as np
import pytest
from mindspore import nn, ops

from featherweight.engine.core.rounding import weight_grid
from featherweight.engine.core.scheme import Scheme
from tests.frameworks.mindspore.networks import NO_FOLD, ONE_CONV, TWO_CONVS, SimQAT, as_if_trained, images, state

MODES = {"unfused": {}, "no fold": NO_FOLD, "one conv": ONE_CONV, "two convs": TWO_CONVS}
NEVER = 10**6
each_mode = pytest.mark.parametrize("config", MODES.values(), ids=MODES)


def pair():
    return as_if_trained(nn.SequentialCell(nn.Conv2d(2, 4, 3, has_bias=True), nn.BatchNorm2d(4)))


def gradients(network, x):
    upstream = images(seed=9, shape=(4, 8, 8))
    found = ms.grad(lambda: (network(x) * upstream).sum(), None, network.trainable_params())()
    return {value.name: gradient.asnumpy() for value, gradient in zip(network.trainable_params(), found, strict=True)}


@each_mode
@pytest.mark.parametrize("frozen", [False, True])
def test_without_rounding_it_trains_as_the_float_pair_does(config, frozen):
    network = pair()
    quantized = SimQAT(config | {"quant_delay": NEVER, "freeze_bn": 0 if frozen else NEVER}).apply(network).set_train()
    found, expected = gradients(quantized, images()), gradients(network.set_train(not frozen), images())
    if frozen:  # by hand, since MindSpore's gradient on a CPU treats fixed statistics as the batch's
        conv, norm = network
        gain = (norm.gamma / ops.sqrt(norm.moving_variance + norm.eps)).reshape(-1, 1, 1)
        upstream = images(seed=9, shape=(4, 8, 8))
        expected = {
            "0.weight": ms.grad(lambda: (conv(images()) * gain * upstream).sum(), None, conv.weight)().asnumpy()
        }
    for name, gradient in expected.items():
        np.testing.assert_allclose(found[name], gradient, rtol=1e-3, atol=1e-3)
    for name, value in state(network).items():
        np.testing.assert_allclose(state(quantized)[name], value, atol=1e-5)


@pytest.mark.parametrize("config", [NO_FOLD, ONE_CONV, TWO_CONVS])
def test_the_values_are_those_of_the_white_paper(config):
    network, x = pair(), images()
    (conv, norm), quantized = network, SimQAT(config | {"quant_delay": (NEVER, 0)}).apply(network).set_train()
    gamma, beta, variance = (v.asnumpy().reshape(-1, 1, 1) for v in (norm.gamma, norm.beta, norm.moving_variance))
    gain = (gamma / np.sqrt(variance + norm.eps) if "bn_fold" in config else np.ones_like(gamma))[..., None]
    folded = conv.weight.asnumpy() * gain
    weights = weight_grid(folded, Scheme(8, True, False, False, "tensor")).simulate(folded) / gain
    rounded, exact = (conv.conv2d(x, ms.Tensor(w)).asnumpy() for w in (weights, conv.weight.asnumpy()))
    measured = exact if config is TWO_CONVS else rounded
    mean, variance = measured.mean((0, 2, 3), keepdims=True), measured.var((0, 2, 3), keepdims=True)
    np.testing.assert_allclose(
        quantized(x).asnumpy(), gamma * (rounded - mean) / np.sqrt(variance + 1e-5) + beta, atol=2e-5
    )


@each_mode
def test_statistics_freeze_after_so_many_steps(config, either_mode):
    quantized = SimQAT(config | {"freeze_bn": 2, "quant_delay": NEVER}).apply(pair()).set_train()
    means = [state(quantized)["1.moving_mean"]]
    for _ in range(3):
        last = quantized(images()).asnumpy()
        means.append(state(quantized)["1.moving_mean"])
    assert [bool(change.any()) for change in np.diff(means, axis=0)] == [True, True, False]
    ms.set_context(mode=ms.PYNATIVE_MODE)
    np.testing.assert_allclose(last, quantized._handler.set_train(False)(images()).asnumpy(), atol=1e-5)


@pytest.mark.parametrize("config", [ONE_CONV, TWO_CONVS])
def test_a_gamma_of_zero_can_grow(config):
    network = nn.SequentialCell(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4, gamma_init="zeros"))
    found = gradients(SimQAT(config).apply(network).set_train(), images())
    assert found["1.gamma"].all() and all(np.isfinite(x).all() for x in found.values())
