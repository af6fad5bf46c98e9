import itertools

import mindspore as ms
import numpy as np
import pytest
import torch

from featherweight.engine.backends.mindspore.operators import from_matrix, to_matrix
from featherweight.engine.backends.mindspore.simulating.quantizers import (
    SimulatedFakeQuantizerPerLayer,
    SimulatedWeightQuantizer,
)
from featherweight.engine.backends.torch.simulating.fake import FakeWeights, fake_activation
from featherweight.engine.backends.torch.walking.layout import Layout
from featherweight.engine.core.ranges import MovingRange, Schedule
from featherweight.engine.core.rounding import weight_grid
from featherweight.engine.core.scheme import ACTIVATIONS, Scheme, activation_grid
from tests.frameworks.mindspore.networks import images

FLAGS = list(itertools.product([False, True], repeat=2))


def activations(scheme=ACTIVATIONS, ema=False, **schedule):
    return SimulatedFakeQuantizerPerLayer(scheme, Schedule(**schedule), ema).set_train()


def value_and_gradient(quantizer, values, upstream):
    gradient = ms.ops.GradOperation(sens_param=True)(quantizer)(ms.Tensor(values), ms.Tensor(upstream))
    return quantizer(ms.Tensor(values)).asnumpy(), gradient.asnumpy()


def assert_same_grid(found, expected, step):
    """A value that lies halfway may round either way."""
    error = np.abs(found - expected) / step
    assert error.max() < 1.001 and np.mean(error > 0.001) < 0.005


@pytest.mark.parametrize(("symmetric", "narrow"), FLAGS)
@pytest.mark.parametrize("kind", ["both signs", "positive", "negative", "zero"])
def test_activations_have_the_cores_values(symmetric, narrow, kind):
    values = images().asnumpy()
    seen = {"both signs": values + 1, "positive": np.abs(values), "negative": -np.abs(values), "zero": 0 * values}[kind]
    quantizer = activations(Scheme(8, False, symmetric, narrow, "tensor"))
    quantizer(ms.Tensor(seen))
    scheme = Scheme(8, False, symmetric and seen.min() < 0, narrow, "tensor")
    grid = activation_grid(scheme, seen.min(), seen.max())
    assert_same_grid(quantizer.set_train(False)(ms.Tensor(3 * values)).asnumpy(), grid.simulate(3 * values), grid.scale)
    assert quantizer.deployed().scale == pytest.approx(grid.scale)


def test_activations_have_the_values_and_gradients_of_the_pytorch_back_end(either_mode):
    quantizer, values, upstream = activations(), 2 * images(seed=1).asnumpy(), images(seed=2).asnumpy()
    quantizer(seen := images())
    values.ravel()[:2] = seen.asnumpy().min(), seen.asnumpy().max()  # a clip would halve the gradient here
    found, gradient = value_and_gradient(quantizer.set_train(False), values, upstream)
    grid, exact = quantizer.deployed(), torch.tensor(values, requires_grad=True)
    expected = fake_activation(exact, grid.scale, grid.zero_point, shared=True)
    expected.backward(torch.tensor(upstream))
    assert_same_grid(found, expected.detach().numpy(), grid.scale)
    np.testing.assert_array_equal(gradient, exact.grad.numpy())
    assert 0 < np.mean(gradient == 0) < 0.5 and gradient.ravel()[:2].all()


@pytest.mark.parametrize(("symmetric", "narrow"), FLAGS)
@pytest.mark.parametrize("granularity", ["tensor", "channel"])
@pytest.mark.parametrize("shape", [(6, 3, 3, 3), (5, 65), (4, 1)])
def test_weights_have_the_values_and_gradients_of_the_core_and_of_pytorch(symmetric, narrow, granularity, shape):
    scheme, random = Scheme(8, True, symmetric, narrow, granularity), np.random.default_rng(0)
    weights, upstream = random.normal(0.3, 1, (2, *shape)).astype(np.float32)
    weights[1] = 0
    quantizer = SimulatedWeightQuantizer(scheme, Schedule(), False, shape[0], limit_pairs=symmetric)
    found, gradient = value_and_gradient(quantizer, weights, upstream)
    grid = weight_grid(to_matrix(weights, 1), scheme, symmetric)
    assert_same_grid(found, from_matrix(grid.simulate(to_matrix(weights, 1)), shape), grid.scale.max())
    exact = torch.tensor(weights, requires_grad=True)
    expected = FakeWeights(exact, Layout("conv" if len(shape) == 4 else "rows", shape), scheme, symmetric).attach(exact)
    expected.backward(torch.tensor(upstream))
    assert_same_grid(found, expected.detach().numpy(), grid.scale.max())
    np.testing.assert_array_equal(gradient, exact.grad.numpy())


@pytest.mark.parametrize("channels", range(1, 11))
def test_weights_that_are_all_zero_stay_so_in_every_compiled_graph(channels):
    ms.set_context(mode=ms.GRAPH_MODE)
    scheme = Scheme(8, True, channels % 2 == 0, False, "channel")
    quantizer = SimulatedWeightQuantizer(scheme, Schedule(), False, channels, limit_pairs=False)
    np.testing.assert_array_equal(quantizer(ms.ops.zeros((channels, 3))).asnumpy(), 0)


def test_a_delay_counts_training_steps_and_holds_in_eval_mode_too(either_mode):
    x, schedule = images(shape=(32,)), Schedule(delay=2)
    for quantizer in (activations(delay=2), SimulatedWeightQuantizer(Scheme(), schedule, False, 8, True)):
        modes = [True, False, False, True, False, True]
        rounds = [bool((quantizer.set_train(mode)(x) != x).any()) for mode in modes]
        assert rounds == [False, False, False, False, True, True]


def test_without_a_range_values_pass_as_they_are():
    assert (activations().set_train(False)(images()) == images()).all()


def test_the_average_is_the_cores_and_can_be_frozen():
    quantizer, expected = activations(ema=True, momentum=0.6, freeze_ranges_after=4), MovingRange()
    for step in range(6):
        quantizer(x := images(seed=step) * (step + 1))
        if step < 4:
            expected.add(float(x.min()), float(x.max()), 0.6)
    assert (float(quantizer.float_min), float(quantizer.float_max)) == pytest.approx((expected.low, expected.high))


def test_without_an_average_a_range_widens_at_once_and_shrinks_slowly():
    quantizer = activations(momentum=0.9)
    for values in ([-1.0, 2.0], [-5.0, 1.0]):
        quantizer(ms.Tensor(values))
    assert (float(quantizer.float_min), float(quantizer.float_max)) == pytest.approx((-5, 1.9))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_bad_batch_does_not_ruin_a_range(bad, place):
    quantizer = activations()
    quantizer(ms.Tensor([-1.0, 2.0]))
    quantizer(ms.Tensor(np.insert([-1.0, 2.0], place, bad), ms.float32))
    assert (float(quantizer.float_min), float(quantizer.float_max)) == (-1, 2)
