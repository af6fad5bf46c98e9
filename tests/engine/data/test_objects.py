import itertools
import tracemalloc
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from featherweight.engine.core.errors import InputError
from featherweight.engine.data.readers import open_dataset
from tests.engine.data.inputs import PIXELS, TEXT, TOKENS, VECTORS, descriptions, everything, signature

X = np.arange(12.0).reshape(4, 3)
Y = [1, 0, 0, 1]
TWO = signature(a=("batch", 3), b=("batch", 3))


@pytest.fixture
def opened(tmp_path):
    return lambda source, model=VECTORS, **options: open_dataset(source, model, scratch=tmp_path, **options)


@pytest.mark.parametrize(
    ("source", "labels"),
    [
        (X, None),
        ({"x": X, "label": Y}, Y),
        ((X, np.array(Y)), Y),
        ((X, Y), Y),
        (list(X), None),
        (X.tolist(), None),
        ([X[:3], X[3:]], None),
        (list(zip(X, Y, strict=True)), Y),
        (list(zip(X.tolist(), Y, strict=True)), Y),
        (list(zip(X[:, None], Y, strict=True)), Y),
        ([(X[:3], Y[:3]), (X[3:], Y[3:])], Y),
        ([([X[:, None]], Y)], Y),
        ([{"x": row, "labels": label} for row, label in zip(X, Y, strict=True)], Y),
        ([({"renamed": X}, Y)], Y),
        ([(X[:2], 0), (X[2:], 0)], None),
        ([(row, 0) for row in X[:, None]], None),
        ([(row, None) for row in X], None),
        ([(row, {"boxes": []}) for row in X], None),
    ],
)
def test_forms(opened, source, labels):
    data = opened(source)
    assert everything(data)["x"].dtype == np.float32
    assert everything(data[::-1])["x"].tolist() == X[::-1].tolist()
    assert (None if data.labels is None else data.labels.tolist()) == labels


@pytest.mark.parametrize(
    ("item", "labelled"), [((X, -X), False), ((X, -X, Y), True), (([X, -X], Y), True), (({"b": -X, "a": X}, Y), True)]
)
def test_two_inputs(opened, item, labelled):
    data = opened([item], TWO)
    assert everything(data)["b"].tolist() == (-X).tolist()
    assert (data.labels is not None) == labelled


def test_torch_loaders_and_data_sets(opened):
    torch = pytest.importorskip("torch")
    rows = torch.utils.data.TensorDataset(torch.tensor(X, dtype=torch.bfloat16), torch.tensor(Y))
    for source in (rows, torch.utils.data.DataLoader(rows, batch_size=3), rows.tensors):
        data = opened(source)
        assert everything(data)["x"].tolist() == X.tolist()
        assert data.labels.tolist() == Y
    assert everything(opened(torch.tensor(X, requires_grad=True)))["x"].tolist() == X.tolist()
    pairs = torch.utils.data.DataLoader([(("a", "b"), 1), (("c", "d"), 0), (("e", "f"), 0)], batch_size=2)
    assert descriptions(opened(pairs, TOKENS, preprocessor=TEXT)) == ["a | b", "c | d", "e | f"]


def test_limit_stops_an_endless_generator_in_flat_memory(opened):
    counter = itertools.count()
    batches = ((np.full((3, 10_000), step, np.float32), [step] * 3) for step in counter)
    tracemalloc.start()
    data = opened(batches, signature(x=("batch", 10_000)), limit=400)  # 16 MB
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(data), len(data.labels), next(counter)) == (400, 400, 134)
    assert everything(data[np.array([399, 5])])["x"][:, -1].tolist() == [133, 1]
    assert peak < 4e6


def test_token_rows_are_padded_but_other_rows_are_not(opened):
    items = [{"input_ids": ids, "attention_mask": np.ones_like(ids)} for ids in ([[5, 6, 7]], [8], [[1, 2], [3, 4]])]
    inputs = everything(opened(items, TOKENS))
    assert inputs["input_ids"].tolist() == [[5, 6, 7], [8, 0, 0], [1, 2, 0], [3, 4, 0]]
    assert inputs["attention_mask"].sum(axis=1).tolist() == [3, 1, 2, 2]
    data = opened([np.ones(2), np.ones(0), np.ones(5)], signature(x=("batch", "time")))
    assert [batch.inputs["x"].shape for batch in data.batches(1)] == [(1, 2), (1, 0), (1, 5)]
    with pytest.raises(InputError, match="--batch 1"):
        everything(data)


@pytest.mark.parametrize(
    ("source", "labels"),
    [
        (["a b", "c d"], None),
        ([["a b", "c d"]], None),
        (np.array(["a b", "c d"]), None),
        ([("a b", 1), ("c d", 0)], [1, 0]),
        ([("a b", "positive"), ("c d", "negative")], [1, 0]),
        ([[("a b", "c d"), np.array([1, 0])]], [1, 0]),
        ({"text": ["a b", "c d"], "label": [1, 0]}, [1, 0]),
        ([{"idx": 0, "sentence": "a b", "label": 1}, {"idx": 1, "sentence": "c d", "label": 0}], [1, 0]),
    ],
)
def test_text(opened, source, labels):
    data = opened(source, TOKENS, preprocessor=TEXT)
    assert descriptions(data) == ["a b", "c d"]
    assert (None if data.labels is None else data.labels.tolist()) == labels


def test_images(opened):
    dark, light = Image.new("L", (2, 2), 10), Image.new("RGBA", (3, 3), (1, 2, 3, 255))
    model = signature(pixel_values=("batch", 3))
    for source in ([(dark, 1), (light, 0)], [([dark, light], [1, 0])], {"image": [dark, light], "label": [1, 0]}):
        data = opened(source, model, preprocessor=PIXELS)
        assert everything(data)["pixel_values"].tolist() == [[10, 10, 10], [1, 2, 3]]
        assert data.labels.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("source", "model", "message"),
    [
        (None, VECTORS, "but is NoneType"),
        (iter(()), VECTORS, "no rows"),
        ([X, X[:, :2]], VECTORS, r"item 1 of the data has shape \[4, 2\]"),
        ([X, X * np.nan], VECTORS, "item 1 of the data holds nan"),
        ([(X, Y), X], VECTORS, "item 1 of the data has arrays without labels"),
        ([(X, Y[:3])], VECTORS, "4 rows and 3 labels"),
        (["text"], VECTORS, "no tokenizer"),
        ([X], TWO, "takes 2 inputs"),
        ([(X, X[:2])], TWO, "same number of rows"),
    ],
)
def test_refusals(opened, source, model, message):
    with pytest.raises(InputError, match=message):
        opened(source, model)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frame_of_either_library_is_a_table(opened, library):
    frame = import_module(library).DataFrame({"age": [1.5, 2.5], "rooms": [3, 4], "floor": [0, 7], "label": [1, 0]})
    batch = next(opened(frame).batches(2))
    assert (batch.inputs["x"].tolist(), batch.labels.tolist()) == ([[1.5, 3, 0], [2.5, 4, 7]], [1, 0])


def test_a_frame_beside_its_labels_may_have_truth_values(opened):
    frame = pd.DataFrame({"age": [1.5, 2.5], "rooms": [3, 4], "is_new": [True, False]})
    batch = next(opened((frame, pd.Series([1, 0]))).batches(2))
    assert (batch.inputs["x"].tolist(), batch.labels.tolist()) == ([[1.5, 3, 1], [2.5, 4, 0]], [1, 0])


@pytest.mark.parametrize("column", [list, np.array, pd.Series])
@pytest.mark.parametrize("is_named", [False, True])
def test_a_column_of_texts_beside_one_of_labels(opened, column, is_named):
    texts, labels = column(["a b", "cc", "d", "ee f"]), column(Y)
    data = opened({"text": texts, "label": labels} if is_named else (texts, labels), TOKENS, preprocessor=TEXT)
    assert (descriptions(data), next(data.batches(4)).labels.tolist()) == (list(texts), Y)


def test_two_lists_of_texts_are_two_batches(opened):
    assert descriptions(opened((["a", "b"], ["c", "d"]), TOKENS, preprocessor=TEXT)) == ["a", "b", "c", "d"]
