import math

import pytest

from featherweight.engine.report import formatting as fmt


@pytest.mark.parametrize(
    ("metric", "value", "text"),
    [
        ("accuracy", 0.91056, "91.06%"),
        ("top5", 1.0, "100.00%"),
        ("f1", 0.5, "50.00%"),
        ("agreement", 0.0, "0.00%"),
        ("sqnr", -3.26, "−3.3 dB"),
        ("sqnr", 200.0, "exact"),
        ("sqnr", math.inf, "exact"),
        ("sqnr", -math.inf, "−∞"),
        ("cosine", 0.999874, "0.99987"),
        ("mse", 1.23456e-7, "1.235e-07"),
        ("mse", math.nan, "NaN"),
        ("topics:score", 12345.6, "12,346"),
        ("accuracy", None, "–"),
    ],
)
def test_scores(metric, value, text):
    assert fmt.score(metric, value) == text


def test_score_changes():
    assert fmt.score_change("accuracy", 0.91, 0.9025) == "−0.75 points"
    assert fmt.score_change("mse", 0.5, 0.75) == "+0.25"
    assert fmt.score_change("sqnr", 200, 24) == "–"
    assert fmt.score_change("sqnr", math.inf, math.inf) == "same"


def test_times_and_sizes_keep_three_digits():
    assert [fmt.milliseconds(ms) for ms in (0.01234, 9.996, 1234.5)] == ["0.0123 ms", "10.0 ms", "1,234 ms"]
    assert [fmt.size(n) for n in (0, 999, 999_999, 67_449_000)] == ["0 B", "999 B", "1.00 MB", "67.4 MB"]
    assert [fmt.duration(s) for s in (0.42, 42, 59.7, 3725)] == ["0.4 s", "42 s", "1 min 0 s", "1 h 2 min"]


def test_gains_name_their_direction():
    gains = [fmt.gain(ratio, "faster", "slower") for ratio in (2.5, 0.5, 1.001, 0, math.nan)]
    assert gains == ["2.50× faster", "2.00× slower", "same", "–", "–"]


def test_printable_spells_out_control_codes_and_keeps_languages():
    assert fmt.printable("a\x1b[2J\r\nb\u202e\udc80 猫 é") == "a\\x1b[2J b\\u202e\\udc80 猫 é"
