import numpy as np
import pytest

from featherweight.engine.tuning.lengths import likeliest_first


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_first_rows_have_the_wanted_lengths(seed):
    random = np.random.default_rng(seed)
    lengths, wanted = 3 + random.geometric(0.1, 40_000), random.integers(15, 40, 800)
    order = likeliest_first(lengths, wanted, 1000)
    assert sorted(order) == list(range(len(lengths)))
    for half in np.split(order[:1000], 2):
        assert np.quantile(lengths[half], [0.25, 0.5, 0.75]) == pytest.approx([21, 27, 33], abs=3)


def test_rows_that_are_all_needed_are_only_shuffled():
    lengths = np.arange(1, 401)
    order = likeliest_first(lengths, np.full(50, 390), 1000)
    assert lengths[order[:200]].mean() == pytest.approx(200, abs=20)
