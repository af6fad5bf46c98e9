import numpy as np
import pytest

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.masks import TOLERANCE, Extent, Limits, choose, sparsity_of
from featherweight.engine.core.patterns import Pattern


def pick(extents, scores, target, limits=None, pruned=None):
    pruned = pruned or [np.zeros(x.count, bool) for x in extents]
    return choose(extents, [np.asarray(x, np.float32) for x in scores], pruned, target, limits or Limits())


def reached(extents, masks):
    return sparsity_of(extents, [x.sum() for x in masks])


def test_global_ranks_layers_together_and_local_apart():
    extents, scores = [Extent(4, 4, 1)] * 2, [[4, 1, 2, 3], [8, 7, 0, 9]]
    assert np.array_equal(pick(extents, scores, 0.5), [[0, 1, 1, 1], [0, 0, 1, 0]])
    for limits in (Limits(is_local=True), Limits(most=0.5), Limits(least=0.5)):
        assert np.array_equal(pick(extents, scores, 0.5, limits), [[0, 1, 1, 0], [0, 1, 1, 0]])


@pytest.mark.parametrize("seed", range(60))
def test_masks_grow_to_each_target_within_the_limits(seed):
    random = np.random.default_rng(seed)
    counts, costs = random.integers(150, 600, seed % 5 + 1), random.choice([1, 4, 64], seed % 5 + 1)
    extents = [Extent(int(n), int(n * cost), int(cost)) for n, cost in zip(counts, costs, strict=True)]
    limits = Limits(random.uniform(0, 0.3), random.uniform(0.82, 1), is_local=bool(seed % 2))
    masks = None
    for target in (0.35, 0.5, 0.8):
        # One level makes every score a tie.
        scores = [random.integers(0, (1, 3, 10**6)[seed % 3], n) * 10.0 ** random.integers(-9, 9) for n in counts]
        before, masks = masks, pick(extents, scores, target, limits, masks)
        assert reached(extents, masks) == pytest.approx(target, abs=TOLERANCE)
        for i, (mask, score) in enumerate(zip(masks, scores, strict=True)):
            old = before[i] if before else np.zeros_like(mask)
            assert limits.least <= mask.mean() <= limits.most
            assert mask[old].all()
            assert score[mask & ~old].max(initial=0) <= score[~mask].min(initial=np.inf)
            assert not limits.is_local or abs(mask.sum() - target * len(mask)) < 1


def test_ties_are_shared_among_layers():
    masks = pick([Extent(100, 100, 1)] * 3, np.ones((3, 100)), 0.5)
    assert [x.sum() for x in masks] == [50, 50, 50]


def test_a_large_block_gives_way_to_small_ones():
    extents = [Extent(4, 400, 100), Extent(200, 200, 1)]
    masks = pick(extents, [np.zeros(4), np.ones(200)], 0.45)
    assert masks[0].sum() == 2
    assert reached(extents, masks) == pytest.approx(0.45, abs=TOLERANCE)


def test_local_rounding_errors_do_not_add_up():
    extents = [Extent(10, 10, 1)] * 20
    assert reached(extents, pick(extents, np.ones((20, 10)), 0.54, Limits(is_local=True))) == pytest.approx(0.54)


def test_widths_stay_multiples_and_no_group_is_emptied():
    extents = [Extent(n, n, 1, multiple=8, fewest=1) for n in (64, 36, 32)]
    masks = pick(extents, [np.arange(64) + 1, np.arange(36) + 1, np.zeros(32)], 0.45)
    assert [int((~x).sum()) for x in masks] == [48, 16, 8]


@pytest.mark.parametrize("text", ["4", "0x1", "4:2", "2:2", "channelxchannel", "4x", None])
def test_a_bad_pattern_is_refused(text):
    with pytest.raises(InputError, match="'2:4'"):
        Pattern.parse(text)
