import numpy as np
import pytest
import torch

from featherweight.engine.backends.torch.integers.program import LayerProgram
from featherweight.engine.backends.torch.integers.rounded import Rounded
from featherweight.engine.backends.torch.simulating.fake import FakeWeights, fake_activation, fake_relu
from featherweight.engine.backends.torch.walking.layout import Layout
from featherweight.engine.core.scheme import ACTIVATIONS, WEIGHTS, Scheme

LAYOUTS = [
    Layout("rows", (6, 21)),
    Layout("columns", (20, 6)),
    Layout("conv", (6, 3, 3, 3)),
    Layout("conv", (6, 4, 5), groups=2),
    Layout("conv_transpose", (6, 4, 2, 2), groups=3),
]
LAYERS = [
    LayerProgram("static", WEIGHTS, limit_pairs=True),
    LayerProgram("static", Scheme(granularity="tensor"), limit_pairs=True),
    LayerProgram("static", Scheme(bits=4)),
    LayerProgram("weight_only", Scheme(bits=3, granularity="group", group_size=8)),
    LayerProgram("weight_only", Scheme(bits=4, signed=False, symmetric=False, narrow=False)),
]


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("learned", [False, True])
def test_training_sees_the_weights_that_conversion_stores(layout, layer, learned):
    weights = torch.randn(layout.shape, generator=torch.Generator().manual_seed(0))
    rounding = weights, layout, layer.scheme, layer.limit_pairs
    gain = FakeWeights(*rounding).least_error_gain() if learned and layer.scheme.bits < 8 else None
    stored = Rounded.nearest("layer", weights, layout, layer, None if gain is None else gain.numpy())
    torch.testing.assert_close(FakeWeights(*rounding, gain).values, stored.dequantized())
    reloaded = Rounded.from_tensors(stored.header(), stored.tensors())
    assert torch.equal(reloaded.dequantized(), stored.dequantized())


@pytest.mark.parametrize("seed", range(5))
def test_activations_round_as_the_core_does(seed):
    values = np.random.default_rng(seed).normal(seed / 2, 2, 4000).astype(np.float32)
    grid = ACTIVATIONS.grid(-1.5, 3.0)
    found = fake_activation(torch.from_numpy(values), float(grid.scale), int(grid.zero_point), shared=False)
    assert np.mean(found.numpy() != grid.simulate(values)) < 1e-3  # ties, by the division's last bit


def test_gradients_stop_where_values_clip_and_teach_the_step():
    values, taught = torch.tensor([-20.0, 0.26, 3.0, 40.0], requires_grad=True), []
    rounded = fake_activation(values, 0.1, 55, shared=True, learner=taught.append)
    rounded.backward(torch.tensor([1.0, 2.0, 3.0, 4.0]))
    assert rounded.tolist() == pytest.approx([-5.5, 0.3, 3.0, 20.0])
    assert values.grad.tolist() == [0, 2, 3, 0]
    assert taught[0].item() == pytest.approx(1 * -5.5 + 2 * 0.04 + 4 * 20.0, abs=1e-4)


@pytest.mark.parametrize("in_place", [False, True])
def test_a_quantizer_does_the_work_of_a_relu(in_place):
    values, taught = torch.tensor([-2.0, 0.26, 40.0], requires_grad=True), []
    given = values * 1
    rounded = fake_relu(given, 0.1, in_place=in_place, learner=taught.append)
    rounded.backward(torch.tensor([1.0, 2.0, 3.0]))
    assert (rounded is given) == in_place
    assert rounded.tolist() == pytest.approx([0, 0.3, 25.5])
    assert values.grad.tolist() == [0, 2, 0]
    assert taught[0].item() == pytest.approx(2 * 0.04 + 3 * 25.5, abs=1e-4)


def test_a_clipped_weight_has_no_gradient():
    weights, taught = torch.tensor([[7.0, 1.2, -2.0]], requires_grad=True), []
    fake = FakeWeights(weights, Layout("rows", (1, 3)), Scheme(bits=4), False, torch.full((1, 1, 1, 1), 0.5))
    fake.attach(weights, taught.append).sum().backward()
    assert weights.grad.tolist() == [[0, 1, 1]]
    assert taught[0].item() == pytest.approx(3.5 - 0.2)
