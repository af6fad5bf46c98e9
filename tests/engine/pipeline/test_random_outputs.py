import numpy as np
import pytest

import featherweight
from tests import graphs

NOISY = """g (float[batch, 64] x, float[batch, 1] level) => (float[batch, 64] y) {
    h = MatMul (x, w)  drawn = RandomNormalLike (h)  noise = Mul (drawn, level)  y = Add (h, noise)
}"""


def compressed(level, **options):
    case = graphs.make(NOISY, {"w": (64, 64)}, {"x": (64, 64), "level": np.full((64, 1), level)})
    return featherweight.compress(case.proto, case.rows, goal="size", **options).report


def test_random_outputs_come_back_unchanged_with_the_reason():
    report = compressed(1.0)
    assert not report.compressed
    assert not report.trials
    assert "outputs are random" in report.notes[0]
    assert "make it zero" in report.notes[0]
    assert "no layer" not in report.notes[-1]


@pytest.mark.parametrize(("level", "warned"), [(0.0, False), (0.02, True)])
def test_noise_that_the_budget_can_bear_does_not_stop_the_search(level, warned):
    report = compressed(level)
    assert report.compressed
    assert any("outputs are random" in note for note in report.notes) == warned


def test_outputs_of_random_length_are_told_apart():
    text = """g (float[batch, 64] x) => (int64[2, found] y) {
        h = MatMul (x, w)  drawn = RandomNormalLike (h)  above = Greater (h, drawn)  y = NonZero (above)
    }"""
    case = graphs.make(text, {"w": (64, 64)}, {"x": (64, 64)})
    assert "outputs of one shape" in featherweight.compress(case.proto, case.rows).report.notes[0]
