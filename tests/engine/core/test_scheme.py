import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from featherweight import InputError
from featherweight.engine.core.rounding import weight_grid
from featherweight.engine.core.scheme import ACTIVATIONS, Scheme

schemes = st.builds(
    lambda bits, signed, symmetric, narrow, layout: Scheme(bits, signed, symmetric, narrow, *layout),
    st.sampled_from([4, 8]),
    st.booleans(),
    st.booleans(),
    st.booleans(),
    st.sampled_from([("tensor", None), ("channel", None), ("group", 8), ("group", 5)]),
)


@settings(derandomize=True, deadline=None)
@given(schemes, st.integers(0, 1000), st.floats(-8, 8), st.floats(-2, 2))
def test_a_grid_covers_its_weights_to_half_a_step_and_holds_zero(scheme, seed, magnitude, offset):
    weights = ((np.random.default_rng(seed).normal(size=(2, 3, 16)) + offset) * 10**magnitude).astype(np.float32)
    grid = weight_grid(weights, scheme)
    integers = grid.quantize(weights)
    assert scheme.lowest <= integers.min() <= integers.max() <= scheme.highest
    assert (np.abs(grid.dequantize(integers) - weights) <= 0.501 * grid.scale).all()
    assert not grid.simulate(np.zeros_like(weights)).any()


@pytest.mark.parametrize(
    ("scheme", "limits"),
    [(Scheme(), (-127, 127)), (Scheme(narrow=False), (-128, 127)), (Scheme(4), (-7, 7)), (ACTIVATIONS, (0, 255))],
)
def test_integer_limits(scheme, limits):
    assert (scheme.lowest, scheme.highest) == limits


def test_each_granularity_shares_scales_as_named():
    weights = np.array([[[1, 2, 4, 8, 16], [127, 0, 0, 0, 254]]], np.float32)
    assert weight_grid(weights, Scheme(granularity="tensor")).scale.ravel().tolist() == [2]
    np.testing.assert_allclose(weight_grid(weights, Scheme()).scale.ravel() * 127, [16, 254])
    by_group = weight_grid(weights, Scheme(granularity="group", group_size=2)).scale
    np.testing.assert_allclose(by_group[0, 0] * 127, [2, 2, 8, 8, 16])


def test_an_asymmetric_grid_has_the_textbook_parameters():
    grid = ACTIVATIONS.grid(-1.0, 4.1)
    assert (float(grid.scale), int(grid.zero_point)) == (pytest.approx(0.02), 50)


@pytest.mark.parametrize("settings", [{"bits": 9}, {"granularity": "group"}, {"group_size": 4}, {"granularity": "row"}])
def test_impossible_schemes_are_refused(settings):
    with pytest.raises(InputError):
        Scheme(**settings)
