import math

import pytest

from featherweight.engine.core.errors import InputError
from featherweight.engine.tuning.budget import Budget, parse_budget


@pytest.mark.parametrize(
    ("options", "labelled", "description", "original", "limit"),
    [
        ((None, None, None), True, "accuracy within 1% of the original's", 0.8, 0.792),
        ((None, None, None), False, "sqnr of 20 dB or more", 200, 20),
        ((None, None, 30), False, "sqnr of 30 dB or more", 200, 30),
        ((None, " 2 % ", None), False, "agreement with the original of 0.98 or more", 1, 0.98),
        ((None, "0.01", None), True, "accuracy within 0.01 of the original's", 0.8, 0.79),
        (("Top-5", 0, None), True, "top5 within 0 of the original's", 0.8, 0.8),
        (("f1", None, 0.7), True, "f1 of 0.7 or more", 0.8, 0.7),
        (("cosine", None, None), True, "cosine of 0.99 or more", 1, 0.99),
        (("mse", "200%", None), True, "mse within 200% of the original's", 2, 6),
        (("mse", None, 3), False, "mse of 3 or less", 0, 3),
        (("operator:add", "10%", None), False, "operator:add within 10% of the original's", -2, -2.2),
        ((max, 5, None), False, "max within 5 of the original's", 70, 65),
    ],
)
def test_options_become_a_limit(options, labelled, description, original, limit):
    budget = parse_budget(*options, labelled=labelled)
    assert budget.description == description
    assert budget.limit(original) == pytest.approx(limit)


@pytest.mark.parametrize(
    ("options", "labelled", "message"),
    [
        ((None, "1%", 0.9), True, "found both"),
        ((None, None, 90), True, r"write --min-score 0\.9\."),
        ((None, 1, None), True, r"Write 1% .* or 0\.01 for 1 point\."),
        ((None, "100%", None), True, "below 100%"),
        ((None, "-1%", None), True, "0 or more"),
        ((None, "a bit", None), True, "found 'a bit'"),
        ((None, "nan", None), True, "found 'nan'"),
        ((None, None, math.inf), True, "finite"),
        ((None, None, 0.99), False, "SQNR in dB"),
        (("sqnr", "1%", None), False, "--min-score 20"),
        (("sqnr", None, 300), False, "at most 200"),
        (("mse", "1%", None), False, "percentage means nothing"),
        (("mse", None, -1), False, "at least 0"),
        (("f1", None, None), False, "Expected labels"),
        (("top0", None, None), True, "Expected one of the metrics"),
    ],
)
def test_bad_options_name_the_fix(options, labelled, message):
    with pytest.raises(InputError, match=message):
        parse_budget(*options, labelled=labelled)


def test_a_score_exactly_at_the_limit_is_allowed():
    budget = Budget(max_drop=0.01, relative=False)
    for right in range(10, 1001):
        assert budget.allows((right - 10) / 1000, right / 1000)
        assert not budget.allows((right - 11) / 1000, right / 1000)


@pytest.mark.parametrize("higher_is_better", [True, False])
def test_nan_is_never_allowed(higher_is_better):
    assert not Budget(higher_is_better=higher_is_better).allows(math.nan, 1.0)
