import numpy as np
import pytest

from featherweight.engine.data.splicing import mostly_spliced

IDS = np.array([[1, 11, 12, 13, 14, 2], [1, 21, 22, 2, 0, 0]])
TEXTS = {"input_ids": IDS, "attention_mask": (IDS > 0) * 1}


def test_a_spliced_row_starts_as_one_text_and_ends_as_another():
    spliced = mostly_spliced(TEXTS, 1)
    assert spliced["input_ids"].tolist() == [[1, 11, 22, 2, 0, 0], [1, 21, 12, 13, 14, 2]]
    assert (spliced["attention_mask"] == (spliced["input_ids"] > 0)).all()


def test_rows_that_are_padded_on_the_left_stay_whole():
    left = {name: x[:, ::-1] for name, x in TEXTS.items()}
    assert sorted(mostly_spliced(left, 1)["input_ids"].tolist()) == sorted(left["input_ids"].tolist())


@pytest.mark.parametrize(("batch", "number"), [(TEXTS, 3), ({"x": IDS}, 1), (TEXTS | {"image": np.ones((2, 3))}, 1)])
def test_some_texts_and_all_other_rows_are_left_alone(batch, number):
    assert mostly_spliced(batch, number) is batch
