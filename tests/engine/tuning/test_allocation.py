from itertools import pairwise, product

import numpy as np
import pytest

from featherweight.engine.tuning.allocation import allocate


@pytest.mark.parametrize("seed", range(5))
def test_no_combination_saves_more_for_less_harm(seed):
    rng, counts = np.random.default_rng(seed), [4, 3, 2, 1, 0]
    harms, savings = (
        {name: dict(zip(counts, np.cumsum([0, *rng.random(4) ** 2]), strict=True)) for name in "abcd"} for _ in range(2)
    )

    def total(table, widths):
        return sum(table[name][width] for name, width in zip("abcd", widths, strict=True))

    found = allocate(harms, savings)
    assert found[0].widths == dict.fromkeys("abcd", 4)
    assert all(a.saving < b.saving and a.harm < b.harm for a, b in pairwise(found))
    every = np.array([(total(savings, widths), total(harms, widths)) for widths in product(counts, repeat=4)])
    for allocation in found:
        assert allocation.harm == pytest.approx(total(harms, allocation.widths.values()))
        assert allocation.saving == pytest.approx(total(savings, allocation.widths.values()), abs=0.01)
        assert not (every[every[:, 0] > allocation.saving + 0.01, 1] < allocation.harm).any()
