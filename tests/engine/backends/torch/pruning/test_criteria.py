import pytest
import torch
from torch import nn
from torch.testing import assert_close

from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.pruning.blocks import Tiles
from featherweight.engine.backends.torch.pruning.criteria import CRITERIA
from featherweight.engine.backends.torch.pruning.curvature import Curvature
from featherweight.engine.backends.torch.pruning.weights import weight_of
from featherweight.engine.core.patterns import Pattern

WEIGHTS = [[1.0, -2.0], [3.0, 4.0]]
GRADIENTS = [[2.0, 2.0], [-1.0, 0.5]], [[1.0, -3.0], [0.0, -2.0]]


def rows():
    layer = nn.Linear(2, 2)
    layer.weight.data = torch.tensor(WEIGHTS)
    return layer, Tiles.of(weight_of("layer", layer), Pattern.parse("1xchannel"))


# w g is [[2, -4], [-3, 2]], then [[1, 6], [0, -8]].
@pytest.mark.parametrize(
    ("kind", "how", "expected"),
    [
        ("magnitude", "mean", [1.5, 3.5]),
        ("magnitude", "sum", [3.0, 7.0]),
        ("magnitude", "max", [2.0, 4.0]),
        ("gradient", "sum", [4.0, 2.0]),
        ("snip", "sum", [7.0, 8.0]),
        ("snip_momentum", "sum", [0.9 * 6 + 7, 0.9 * 5 + 8]),
        ("block_mask", "mean", [0.9 * 2 + 7, 0.9 * 1 + 8]),
        ("retrain_free", "mean", [4.0 + 49, 1.0 + 64]),
    ],
)
@pytest.mark.parametrize("overflows", [False, True])
def test_each_score(kind, how, expected, overflows):
    (layer, tiles), criterion = rows(), CRITERIA[kind]()
    for gradient in (*GRADIENTS, *[[[torch.inf, 1e6], [1.0, 1.0]]] * overflows):
        layer.weight.grad = torch.tensor(gradient)
        criterion.see_gradients([tiles])
    assert_close(criterion.of_blocks(tiles, [criterion.of_weight(tiles.weights[0])], how), torch.tensor(expected))


def test_group_lasso_takes_the_same_from_each_norm():
    layer, tiles = rows()
    tiles.shrink_norms(2.5)
    assert_close(layer.weight, torch.tensor([[0, 0], [1.5, 2]]))


@pytest.mark.parametrize("dim", [0, 1, None])
def test_the_gradient_of_a_normed_weight_is_recovered(dim):
    torch.manual_seed(0)
    layer, gradient = nn.utils.parametrizations.weight_norm(nn.Conv1d(3, 4, 2), dim=dim), torch.randn(4, 3, 2)
    layer.parametrizations.weight.original0.data *= 3
    (layer.weight * gradient).sum().backward()
    assert_close(weight_of("layer", layer).gradient, gradient)


def test_a_transposed_convolution_has_its_outputs_as_rows():
    layer = nn.ConvTranspose2d(4, 6, 2, groups=2, bias=False)
    weight = weight_of("layer", layer)
    weight.write(weight.from_matrix(weight.to_matrix(weight.value).index_fill(0, torch.tensor(4), 0)))
    assert layer(torch.ones(1, 4, 3, 3)).any((0, 2, 3)).tolist() == [True] * 4 + [False, True]


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Linear(140, 6, bias=False), (30, 10, 140)),
        (lambda: nn.Conv1d(4, 6, 3, padding="same", padding_mode="reflect", bias=False), (8, 4, 12)),
        (lambda: nn.Conv2d(4, 6, (3, 2), 2, 1, dilation=(1, 2), groups=2, bias=False), (8, 4, 9, 9)),
    ],
)
def test_sparse_gpt_scores_are_the_error_that_its_repair_leaves(make, shape):
    torch.manual_seed(0)
    layer, inputs, criterion = (
        make(),
        torch.randn(shape) + torch.randn(shape[:1]).view(-1, *[1] * (len(shape) - 1)),
        Curvature(),
    )
    weight, expected = weight_of("layer", layer), layer(inputs).detach()
    criterion.see_calls(layer, [weight], [Call((inputs,))])
    mask = torch.ones(weight.shape, dtype=torch.bool)
    mask.view(-1)[0] = False  # the first input, which all the others can make up for
    predicted = criterion.of_weight(weight)[~mask].item()
    criterion.repair(weight, mask)
    assert weight.value[~mask].abs().item() < 1e-6
    error = (layer(inputs) - expected).square().sum() / expected.square().sum()
    assert error.item() == pytest.approx(predicted, rel=0.1)
