import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from featherweight.engine.core.rounding import make_room_for_bias, round_to_nearest, round_with_feedback, weight_grid
from featherweight.engine.core.scheme import WEIGHTS, Scheme


def correlated(rng, groups, width):
    return (
        rng.normal(size=(groups, 400, 6)) @ rng.normal(size=(6, width)) + 0.2 * rng.normal(size=(400, width))
    ).astype("f")


def gram_of(inputs):
    return inputs.transpose(0, 2, 1) @ inputs


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(0, 1000), st.integers(1, 40), st.floats(-3, 3), st.booleans())
def test_no_pair_of_limited_weights_can_saturate_16_bits(seed, width, offset, feedback):
    rng = np.random.default_rng(seed)
    weights = (rng.normal(size=(2, 5, width)) + offset).astype(np.float32)
    grid = weight_grid(weights, WEIGHTS, limit_pairs=True)
    if feedback:
        integers = round_with_feedback(weights, grid, gram_of(correlated(rng, 2, width)), limit_pairs=True)
    else:
        integers = round_to_nearest(weights, grid, limit_pairs=True)
        assert (np.abs(grid.dequantize(integers) - weights) <= 1.01 * grid.scale).all()
    pairs = np.pad(integers.astype(int), [(0, 0), (0, 0), (0, width % 2)]).reshape(2, 5, -1, 2)
    assert 255 * np.maximum(pairs, 0).sum(-1).max() <= 32767
    assert 255 * np.minimum(pairs, 0).sum(-1).min() >= -32768


def test_limiting_pairs_is_finer_than_seven_bits():
    weights = np.random.default_rng(0).normal(size=(1, 64, 512)).astype(np.float32)
    assert (
        weight_grid(weights, WEIGHTS, limit_pairs=True).scale.mean()
        < 0.75 * weight_grid(weights, Scheme(7)).scale.mean()
    )


@pytest.mark.parametrize("scheme", [WEIGHTS, Scheme(4), Scheme(4, False, False, False, "group", 32)])
def test_feedback_beats_nearest_on_correlated_inputs(scheme):
    rng = np.random.default_rng(0)
    weights, inputs = rng.normal(size=(2, 8, 200)).astype(np.float32), correlated(rng, 2, 200)
    grid = weight_grid(weights, scheme)

    def error(integers):
        return np.sum((inputs @ (grid.dequantize(integers) - weights).transpose(0, 2, 1)) ** 2)

    assert error(round_with_feedback(weights, grid, gram_of(inputs))) < 0.25 * error(round_to_nearest(weights, grid))


@pytest.mark.parametrize("gram", [np.eye(20), np.zeros((20, 20)), np.full((20, 20), np.inf)])
def test_feedback_is_nearest_when_inputs_say_nothing(gram):
    weights = np.random.default_rng(0).normal(size=(1, 4, 20)).astype(np.float32)
    grid = weight_grid(weights, WEIGHTS)
    np.testing.assert_array_equal(
        round_with_feedback(weights, grid, gram[None].astype("f")), round_to_nearest(weights, grid)
    )


def test_only_channels_whose_bias_overflows_are_coarsened():
    integers, scale = np.full((1, 2, 3), 100, np.int8), np.array([[[1e-2], [1e-12]]], np.float32)
    new_integers, new_scale = make_room_for_bias(integers, scale, np.array([4.0, 4.0]), 0.01)
    assert new_scale[0, 0] == scale[0, 0]
    assert new_integers[0, 0].tolist() == [100] * 3
    assert 4 / (0.01 * new_scale[0, 1, 0]) < 2**31


def test_feedback_leaves_pruned_weights_at_zero():
    rng = np.random.default_rng(0)
    weights = (rng.normal(size=(1, 8, 40)) * (rng.random((1, 8, 40)) < 0.5)).astype(np.float32)
    inputs = (rng.normal(size=(200, 4)) @ rng.normal(size=(4, 40))).astype(np.float32)
    integers = round_with_feedback(weights, weight_grid(weights, WEIGHTS, True), (inputs.T @ inputs)[None], True)
    assert not integers[weights == 0].any()
