import copy
import logging

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import featherweight
from featherweight.engine.pipeline.shrink import shrink
from tests.engine.backends.torch.shrinking.helpers import Net, assert_same, checked, prune, reasons


def mlp(*middle):
    return nn.Sequential(nn.Linear(5, 8), *middle, nn.Linear(8, 3))


def images():
    return torch.randn(2, 3, 6, 6)


def test_a_constant_is_folded_through_a_norm_into_a_new_bias():
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.SiLU(), nn.MaxPool2d(2), nn.Conv2d(8, 4, 2, bias=False)
    )
    model(images())
    prune(model[0], [1, 4, 5])
    small = checked(model, images(), torch.randn(1, 3, 11, 9))
    assert (small[0].out_channels, small[1].num_features, small[4].in_channels) == (5, 5, 5)
    assert small[4].bias.abs().min() > 0


def test_the_original_and_the_random_numbers_are_left_alone():
    model, x = mlp(nn.BatchNorm1d(8), nn.Dropout()), torch.randn(4, 5)
    prune(model[0], [0, 1])
    model[0].bias.requires_grad_(False)
    state, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    small = shrink(featherweight.Model(model), x)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(random, torch.get_rng_state())
    assert type(small) is nn.Sequential and model.training and small.training
    assert small[0].weight.requires_grad and not small[0].bias.requires_grad
    assert small[1].num_batches_tracked == 0


def test_the_report_is_logged(caplog):
    model = mlp(nn.ReLU())
    prune(model[0], [0, 1])
    prune(model[2], [0])
    with caplog.at_level(logging.INFO, "featherweight"):
        report = checked(model, torch.randn(4, 5)).shrink_report
    assert (report.parameters_before, report.parameters_after) == (75, 57)
    assert str(report) in caplog.text
    assert "8×5 -> 6×5" in str(report) and "2, 1 of its outputs: they are outputs" in str(report)


def test_an_unpruned_model_gets_a_warning(caplog):
    small = checked(mlp(), torch.randn(4, 5))
    assert small[0].out_features == 8
    assert caplog.records[-1].levelno == logging.WARNING and "No channel is all zeros" in caplog.text


def test_one_removal_frees_the_channels_before_it():
    model = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 6), nn.Tanh(), nn.Linear(6, 3))
    with torch.no_grad():
        model[4].weight[:, 0] = 0
        model[2].weight[1:, 7] = 0
    assert checked(model, torch.randn(4, 5))[2].weight.shape == (5, 7)


def test_a_layer_keeps_one_channel():
    model = mlp()
    prune(model[0], slice(None))
    assert checked(model, torch.randn(4, 5))[0].out_features == 1


@pytest.mark.parametrize(
    ("reader", "left"),
    [
        (lambda: nn.Conv2d(8, 4, 3, padding=1), 7),
        (lambda: nn.Conv2d(8, 4, 3, padding="same"), 7),
        (lambda: nn.Conv2d(8, 4, 3, padding=1, padding_mode="reflect"), 6),
        (lambda: nn.ConvTranspose2d(8, 4, 3, stride=2), 7),
        (lambda: nn.Sequential(nn.AvgPool2d(3, 1, 1), nn.Conv2d(8, 4, 1)), 7),
        (lambda: nn.Sequential(nn.ZeroPad2d(1), nn.Conv2d(8, 4, 3)), 7),
        (lambda: nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Conv2d(8, 4, 1)), 7),
        (lambda: nn.Sequential(nn.Upsample(scale_factor=2), nn.PReLU(8), nn.Conv2d(8, 4, 1)), 6),
    ],
)
def test_only_a_zero_passes_a_border_even_if_the_example_is_all_border(reader, left):
    model = nn.Sequential(nn.Conv2d(3, 8, 1), nn.ReLU(), reader())
    prune(model[0], [2], bias=-1)
    prune(model[0], [5], bias=1)
    assert checked(model, torch.randn(2, 3, 2, 2), images())[0].out_channels == left


def test_a_residual_channel_needs_all_its_writers_pruned():
    def forward(m, x):
        x = m.a(x)
        x += m.b(x.relu())
        return m.head(x)

    model = Net(forward, a=nn.Linear(5, 8), b=nn.Linear(8, 8), head=nn.Linear(8, 3))
    prune(model.a, [0, 1, 2])
    prune(model.b, [1, 2])
    small = checked(model, torch.randn(4, 5))
    assert small.b.weight.shape == (6, 6)
    assert "go with channels of b" in reasons(small)


def test_a_gate_goes_with_a_zero_but_not_with_another_constant():
    model = Net(lambda m, x: m.c(m.a(x) * m.b(x).sigmoid()), a=nn.Linear(5, 8), b=nn.Linear(5, 8), c=nn.Linear(8, 3))
    prune(model.a, [0], bias=0)
    prune(model.a, [1], bias=1)
    assert checked(model, torch.randn(4, 5)).b.out_features == 7


def test_concatenation_with_the_input_and_a_repeat():
    def forward(m, x):
        hidden = m.a(x).tanh()
        return m.b(torch.cat([hidden, x, hidden], 1))

    model = Net(forward, a=nn.Linear(5, 8), b=nn.Linear(21, 3))
    prune(model.a, [0, 6])
    assert checked(model, torch.randn(4, 5)).b.in_features == 17


def test_chunks_stay_equal():
    model = Net(lambda m, x: m.b(torch.add(*m.a(x).chunk(2, -1))), a=nn.Linear(5, 8), b=nn.Linear(4, 3))
    prune(model.a, [0, 1, 4])
    assert checked(model, torch.randn(4, 5)).a.out_features == 6


@pytest.mark.parametrize(
    ("flatten", "left"),
    [(lambda m, x: x.flatten(1), 6), (lambda m, x: x.view(-1, m.width), 6), (lambda m, x: x.view(-1, 128), 8)],
)
def test_flattening_and_backing_off_one_group(flatten, left):
    def forward(m, x):
        return m.c(m.b(flatten(m, m.a(x).relu())).relu())

    model = Net(forward, a=nn.Conv2d(3, 8, 3), b=nn.Linear(128, 6), c=nn.Linear(6, 2), width=128)
    prune(model.a, [0, 3], bias=0.5)
    prune(model.b, [1])
    small = checked(model, images())
    assert (small.a.out_channels, small.b.out_features) == (left, 5)
    assert ("written into it" in reasons(small)) == (left == 8)


def test_depthwise_and_grouped_convolutions():
    model = nn.Sequential(
        nn.Conv2d(3, 8, 1), nn.Conv2d(8, 16, 3, groups=8), nn.Conv2d(16, 8, 1), nn.Conv2d(8, 6, 2, groups=2)
    )
    prune(model[0], [1, 2])
    prune(model[2], [0, 1, 5])
    small = checked(model, images())
    assert (small[1].in_channels, small[1].out_channels, small[1].groups) == (6, 12, 6)
    assert (small[3].in_channels, small[3].groups) == (6, 2)


def test_bare_parameters_and_their_views():
    def forward(m, x):
        return F.linear((x @ m.first.T * m.gain.view(1, -1)).tanh(), m.second.t(), m.bias)

    shapes = {"first": (8, 5), "gain": (8,), "second": (8, 3), "bias": (3,)}
    model = Net(forward, **{name: nn.Parameter(torch.randn(shape)) for name, shape in shapes.items()})
    model.first.data[0] = model.gain.data[1] = 0
    small = checked(model, torch.randn(4, 5))
    assert (small.first.shape, small.gain.shape, small.second.shape) == ((6, 5), (6,), (6, 3))


def test_a_layer_called_twice_folds_only_equal_constants():
    model = Net(lambda m, x: (m.c(m.a(x)), m.c(m.b(x))), a=nn.Linear(5, 8), b=nn.Linear(5, 8), c=nn.Linear(8, 3))
    prune(model.a, [0, 1], bias=1)
    prune(model.b, [0], bias=1)
    prune(model.b, [1], bias=2)
    small = checked(model, torch.randn(4, 5))
    assert small.c.in_features == 7 and "different constants" in reasons(small)


def test_tied_weights_stay_tied():
    model = Net(lambda m, x: m.b(m.a(x)) * m.c(m.a(-x)), a=nn.Linear(5, 8), b=nn.Linear(8, 3), c=nn.Linear(8, 3))
    model.c.weight = model.b.weight
    prune(model.a, [0, 1])
    small = checked(model, torch.randn(4, 5))
    assert small.c.weight is small.b.weight and small.c.in_features == 6


@pytest.mark.parametrize(
    ("middle", "reason"),
    [
        (lambda: nn.LayerNorm(8), "normalizes"),
        (lambda: nn.GroupNorm(2, 8), "normalizes"),
        (lambda: nn.Softmax(-1), "works across"),
        (lambda: Net(lambda m, x: x.cumsum(1)), "cumsum"),
        (lambda: Net(lambda m, x: x.flip(1)), "by position"),
        (lambda: Net(lambda m, x: torch.cat(x.split([6, 2], 1), 1)), "sizes written"),
        (lambda: Net(lambda m, x: x / x.shape[1]), "outputs change"),
        (lambda: Net(lambda m, x: m.lstm(x)[0], lstm=nn.LSTM(8, 8)), "lstm"),
    ],
)
def test_what_cannot_go_stays_and_says_why(middle, reason):
    model = mlp(middle())
    prune(model[0], [0, 1], bias=0)
    small = checked(model, torch.randn(4, 5))
    assert small[0].out_features == 8 and reason in reasons(small)


def test_a_branch_that_no_probe_takes_keeps_what_it_may_read():
    def forward(m, x):
        hidden = m.body(x)
        return m.rare(hidden) if x.max() > 100 else m.usual(hidden)

    body = nn.Sequential(nn.Linear(5, 6), nn.ReLU(), nn.Linear(6, 8))
    model = Net(forward, body=body, rare=nn.Linear(8, 3), usual=nn.Linear(8, 3))
    prune(body[0], [0])
    prune(body[2], [0])
    small = checked(model, torch.randn(4, 5), torch.full((4, 5), 101.0))
    assert small.body[2].weight.shape == (8, 5) and "does not reach rare" in reasons(small)


def test_a_head_for_training_shrinks_with_the_rest():
    def forward(m, x):
        hidden = m.a(x).tanh()
        return m.extra(hidden) if m.training else m.b(hidden)

    model = Net(forward, a=nn.Linear(5, 8), b=nn.Linear(8, 3), extra=nn.Linear(8, 2))
    prune(model.a, [0, 1])
    small = checked(model, torch.randn(4, 5))
    assert small.extra.in_features == 6
    assert_same(model.train(), small.train(), torch.randn(4, 5))


def test_bad_input():
    with pytest.raises(featherweight.InputError, match="found str"):
        shrink("model.onnx", torch.randn(4, 5))
    with pytest.raises(featherweight.InputError, match="needs example_inputs"):
        shrink(mlp(), None)
    with pytest.raises(featherweight.InputError, match="fails on example_inputs"):
        shrink(mlp(), torch.randn(4, 6))
    with pytest.raises(featherweight.InputError, match="returns no tensor"):
        shrink(Net(lambda m, x: m.a(x).tolist(), a=mlp()), torch.randn(4, 5))
    with pytest.raises(featherweight.InputError, match="lazy"):
        shrink(nn.LazyLinear(3), torch.randn(4, 5))
