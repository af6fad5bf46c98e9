"""The inputs that `inspect` makes up."""

from __future__ import annotations

import numpy as np
import pytest

from featherweight.engine.core.signature import Signature, TensorSpec
from featherweight.engine.data.synthetic import synthetic_rows


def made_up(name, dtype, shape):
    return synthetic_rows(Signature((TensorSpec(name, np.dtype(dtype), shape),), ()), 2)[name]


@pytest.mark.parametrize(
    ("name", "declared", "expected"),
    [
        ("x", (1, 10), (2, 10)),
        ("image", ("?", "?", "?", "?"), (2, 3, 224, 224)),
        ("image", ("n", "h", "w", 3), (2, 224, 224, 3)),
        ("audio", ("batch", "length"), (2, 16000)),
        ("key", ("batch", 4, "past_sequence", 8), (2, 4, 0, 8)),
        ("temperature", (), ()),
    ],
)
def test_free_axes_get_usual_sizes(name, declared, expected):
    array = made_up(name, np.float32, declared)
    assert (array.shape, array.dtype) == (expected, np.float32)


def test_token_inputs_are_valid():
    shape = ("batch", "tokens")
    assert made_up("attention_mask", np.int64, shape).all()
    assert not made_up("token_type_ids", np.int64, shape).any()
    assert made_up("position_ids", np.int32, shape)[1].tolist() == list(range(64))
    assert set(made_up("input_ids", np.int64, shape).flat) == {0, 1}
