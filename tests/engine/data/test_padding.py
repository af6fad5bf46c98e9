import numpy as np
import pytest

from featherweight.engine.data.padding import without_padding
from tests.engine.data.inputs import TOKENS, signature

MASK = np.array([[1, 1, 0, 0], [0, 1, 1, 0]])
IDS = np.arange(8).reshape(2, 4)


def test_trims_every_input_that_shares_the_token_axis():
    model = signature(
        input_ids=("b", "other_name"), attention_mask=("b", "t"), bias=("b", "t", "t"), features=("b", "f")
    )
    inputs = {"input_ids": IDS, "attention_mask": MASK, "bias": np.zeros((2, 4, 4)), "features": IDS}
    trimmed = without_padding(inputs, model)
    assert trimmed["input_ids"].tolist() == [[0, 1, 2], [4, 5, 6]]
    assert trimmed["attention_mask"].tolist() == [[1, 1, 0], [0, 1, 1]]
    assert trimmed["bias"].shape == (2, 3, 3)
    assert trimmed["features"] is IDS


@pytest.mark.parametrize(
    ("mask", "model"),
    [
        (MASK, signature(input_ids=("b", 4), attention_mask=("b", 4))),
        (MASK, signature(input_ids=("b", 4), attention_mask=("b", "t"))),
        (MASK * 0, TOKENS),
        (MASK * -10_000, TOKENS),
        (np.ones((2, 4)), TOKENS),
        (np.tile(MASK, 2), TOKENS),
    ],
)
def test_leaves_alone_what_it_cannot_trim_safely(mask, model):
    inputs = {"input_ids": IDS, "attention_mask": mask}
    assert without_padding(inputs, model) is inputs
