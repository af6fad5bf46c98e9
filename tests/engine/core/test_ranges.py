import numpy as np
import pytest

from featherweight.engine.core.ranges import LearnedGain, MovingRange


def test_a_moving_range_starts_as_a_mean_and_then_forgets():
    moving = MovingRange()
    for high in (2, 4):
        moving.add(-high, high, momentum=0.75)
    assert (moving.low, moving.high) == (-3, 3)
    for high in (3, 3, 7):
        moving.add(0, high, momentum=0.75)
    assert moving.high == pytest.approx(4)


def descend(gain, scale=1.0, steps=300):
    for _ in range(steps):
        gain.update(scale * (np.log(gain.value) - np.log([0.7, 1.3])))
    return gain


def test_a_gain_finds_its_minimum_whatever_the_loss_is_scaled_by():
    plain, scaled = (descend(LearnedGain.of(np.ones(2)), scale).value for scale in (1.0, 65536.0))
    assert plain == pytest.approx([0.7, 1.3], abs=0.03)
    assert scaled == pytest.approx(plain, rel=1e-4)


def test_an_overflowed_gradient_is_skipped():
    gain = LearnedGain.of(np.ones(2))
    gain.update(np.array([np.inf, 1]))
    assert gain.value.tolist() == [1, 1] and not gain.updates.any()


def test_entries_that_do_not_count_stay():
    moving, gain, counts = MovingRange(*np.ones((3, 2))), LearnedGain.of(np.ones(2)), np.array([True, False])
    moving.add(np.array([-1, np.nan]), np.array([3, np.inf]), 0.9, counts)
    gain.update(np.ones(2), counts)
    assert (moving.low.tolist(), moving.high.tolist(), moving.batches.tolist()) == ([0, 1], [2, 1], [2, 1])
    assert gain.value[0] < 1 == gain.value[1]
