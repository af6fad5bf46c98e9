import json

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
    plain, scaled = (descend(LearnedGain(np.ones(2)), scale).value for scale in (1.0, 65536.0))
    assert plain == pytest.approx([0.7, 1.3], abs=0.03)
    assert scaled == pytest.approx(plain, rel=1e-4)


def test_an_overflowed_gradient_is_skipped():
    gain = LearnedGain()
    gain.update(np.array(np.inf))
    assert gain.value == 1


def test_a_gain_resumes_exactly_from_json():
    first = descend(LearnedGain(np.ones(2)), steps=5)
    second = LearnedGain.from_json(json.loads(json.dumps(first.to_json())))
    assert descend(first, steps=5).to_json() == descend(second, steps=5).to_json()
