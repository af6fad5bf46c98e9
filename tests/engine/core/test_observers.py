import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from featherweight.engine.core.histogram import Histogram
from featherweight.engine.core.observers import OBSERVERS, kl, minmax, mse, percentile
from featherweight.engine.core.scheme import ACTIVATIONS, Scheme


def histogram_of(*parts):
    histogram = Histogram()
    for part in parts:
        histogram.add(np.asarray(part, np.float32))
    return histogram


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.floats(-12, 12), min_size=1, max_size=5), st.integers(0, 1000))
def test_streaming_and_merging_in_any_order_equal_one_pass(magnitudes, seed):
    rng = np.random.default_rng(seed)
    parts = [np.round(rng.normal(size=200), 1) * 10**magnitude for magnitude in magnitudes]
    whole, merged = histogram_of(np.concatenate(parts)), Histogram()
    for part in (*reversed(parts), []):
        merged.merge(histogram_of(part))
    for other in (merged, histogram_of(*parts)):
        assert (other.low, other.high, other.width, other.zeros) == (whole.low, whole.high, whole.width, whole.zeros)
        np.testing.assert_array_equal(other.counts, whole.counts)


def test_infinities_and_nan_are_ignored():
    assert minmax(histogram_of([-np.inf, np.nan, -2, 3, np.inf]), ACTIVATIONS) == (-2, 3)


def test_a_sampled_histogram_keeps_exact_extremes_and_sees_every_channel():
    values = np.tile(np.arange(1, 65, dtype=np.float32), (1024, 1))
    values[5, 5] = 100
    histogram = Histogram()
    histogram.add(values, count_at_most=1024)
    assert histogram.high == 100
    assert np.count_nonzero(histogram.counts) >= 64


@pytest.mark.parametrize("name", OBSERVERS)
@pytest.mark.parametrize(("values", "expected"), [([], (0, 0)), ([0, 0], (0, 0)), ([2.5], (0, 2.5)), ([-4], (-4, 0))])
def test_degenerate_tensors(name, values, expected):
    assert OBSERVERS[name].choose(histogram_of(values), ACTIVATIONS) == pytest.approx(expected, abs=0.01)


def test_percentile_matches_numpy():
    values = np.random.default_rng(0).laplace(size=200_000)
    assert percentile(histogram_of(values), ACTIVATIONS, 0.999) == pytest.approx(
        np.quantile(values, [0.001, 0.999]), 0.01
    )


@pytest.mark.parametrize(
    "scheme", [ACTIVATIONS, Scheme(4, granularity="tensor"), Scheme(4, False, False, False, "tensor")]
)
def test_mse_is_as_good_as_a_direct_search(scheme):
    values = np.random.default_rng(0).laplace(0.5, size=50_000).astype(np.float32)

    def error(low, high):
        return np.mean((scheme.grid(low, high).simulate(values) - values) ** 2)

    shrinks = np.linspace(0.2, 1, 12)
    direct = min(error(values.min() * a, values.max() * b) for a in shrinks for b in shrinks)
    assert error(*mse(histogram_of(values), scheme)) <= 1.02 * direct


def test_kl_clips_a_lone_outlier_but_not_a_flat_distribution():
    rng = np.random.default_rng(0)
    assert 3 < kl(histogram_of(rng.exponential(size=300_000), [150]), ACTIVATIONS)[1] < 40
    assert kl(histogram_of(rng.uniform(size=300_000)), ACTIVATIONS)[1] > 0.99
