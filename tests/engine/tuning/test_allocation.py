from itertools import pairwise, product

import numpy as np
import pytest

from featherweight.engine.tuning.allocation import Allocation, Merging, allocate, without_slight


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


@pytest.mark.parametrize("seed", range(3))
def test_fewer_tokens_scale_later_savings_and_rivals_exclude_each_other(seed):
    rng, counts, names = np.random.default_rng(seed), [3, 2, 1], ["a", "early", "rank", "b", "late", "c"]
    harms, savings = (
        {name: dict(zip(counts, np.cumsum([0, *rng.random(2) / 4]), strict=True)) for name in names} for _ in range(2)
    )
    merging = Merging(["early", "late"], {3: 1, 2: 0.7, 1: 0.4}, toll=0.02)

    def outcome(widths):
        tokens, saving, harm = 3, 0, 0
        for name, width in widths.items():
            if name not in merging.names:
                saving, harm = saving + savings[name][width] * merging.scales[tokens], harm + harms[name][width]
            elif width < tokens:
                saving += savings[name][width] - savings[name][tokens] - merging.toll * merging.scales[tokens]
                tokens, harm = width, harm + harms[name][width] - harms[name][tokens]
        return saving, harm

    found = allocate(harms, savings, merging, {"b": ["rank"]})
    tables = [dict(zip(names, widths, strict=True)) for widths in product(counts, repeat=6)]
    every = np.array([outcome(x) for x in tables if 3 in (x["b"], x["rank"])])
    assert found[-1].saving == pytest.approx(every[:, 0].max(), abs=0.005)
    for allocation in found:
        assert 3 in (allocation.widths["b"], allocation.widths["rank"])
        assert (allocation.saving, allocation.harm) == pytest.approx(outcome(allocation.widths), abs=0.005)
        assert not (every[every[:, 0] > allocation.saving + 0.005, 1] < allocation.harm - 1e-9).any()


@pytest.mark.parametrize(("neurons", "tokens", "kept"), [(3, 50, 4), (2, 50, 2), (3, 100, 3)])
def test_a_slight_cut_beside_a_large_saving_is_undone(neurons, tokens, kept):
    savings = {"neurons": {4: 0, 3: 0.005, 2: 0.02}, "tokens": {100: 0, 50: 0.3}}
    given = Allocation(
        {"neurons": neurons, "tokens": tokens}, savings["neurons"][neurons] + savings["tokens"][tokens], 1
    )
    found = without_slight(given, ["neurons"], savings, 0.01)
    assert found.widths == {"neurons": kept, "tokens": tokens}
    assert found.saving == pytest.approx(savings["neurons"][kept] + savings["tokens"][tokens])
