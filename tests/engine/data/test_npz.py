import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from featherweight.engine.core.errors import InputError
from featherweight.engine.data.readers import open_dataset, stored
from tests.engine.data.inputs import TOKENS, VECTORS, everything, opened, signature

X = np.arange(15, dtype=np.float32).reshape(5, 3)


@pytest.fixture
def saved(tmp_path):
    def save_and_open(model=VECTORS, options=None, writer=np.savez, **arrays):
        writer(tmp_path / "data.npz", **arrays)
        return opened(tmp_path / "data.npz", model, tmp_path / "scratch", **options or {})

    return save_and_open


@pytest.mark.parametrize("writer", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "f8", "i4"])
def test_every_layout_gives_the_same_rows(saved, monkeypatch, writer, order, dtype):
    monkeypatch.setattr(stored, "CHUNK_BYTES", 100)  # several blocks
    values = np.arange(7 * 24).reshape(7, 2, 3, 4).astype(dtype, order=order)
    data = saved(signature(x=("batch", 2, 3, 4)), writer=writer, x=values, label=np.arange(7, dtype=np.uint8))
    batch = next(data[np.array([6, 0, 3])].batches(3))
    assert batch.inputs["x"].dtype == np.float32
    assert batch.inputs["x"].tolist() == values[[6, 0, 3]].tolist()
    assert batch.labels.tolist() == [6, 0, 3]


@pytest.mark.parametrize("order", "CF")
def test_npy(tmp_path, order):
    np.save(tmp_path / "x.npy", np.array(X, order=order))
    data = open_dataset(str(tmp_path / "x.npy"), VECTORS, scratch=tmp_path)
    assert everything(data)["x"].tolist() == X.tolist()
    assert data.labels is None


def test_names(saved):
    assert everything(saved(images=X, labels=np.zeros(5)))["x"].tolist() == X.tolist()
    assert everything(saved(x=X, notes=np.array([{}])))["x"].tolist() == X.tolist()
    data = saved(options={"input_columns": ["b"], "label_column": "y"}, a=X, b=-X, y=np.array(list("babba")))
    assert everything(data)["x"].tolist() == (-X).tolist()
    assert data.labels.tolist() == [1, 0, 1, 1, 0]


def test_fixed_batch_empty_axis_scalar_and_additive_mask(saved):
    model = signature(x=(1, 3), past=(1, "steps", 8), rate=(), mask=(1, 3))
    data = saved(model, x=X, past=np.zeros((5, 0, 8)), rate=np.array(16000), mask=np.full((5, 3), -np.inf))
    inputs = next(data[4:].batches(1)).inputs
    assert len(data) == 5
    assert inputs["past"].shape == (1, 0, 8)
    assert inputs["rate"].tolist() == 16000
    assert inputs["mask"].tolist() == [[-np.inf] * 3]


@pytest.mark.parametrize(
    ("model", "arrays", "message"),
    [
        (VECTORS, {"a": X, "b": X}, r"no array for 'x'.*found 'a', 'b'"),
        (VECTORS, {"x": X[:, :2]}, r"float32\[batch, 3\].*\[5, 2\]"),
        (VECTORS, {"x": X[0]}, "shape of one row"),
        (VECTORS, {"x": X[:0]}, "no rows"),
        (VECTORS, {"x": X, "label": np.arange(4)}, "'x' has 5, 'label' has 4"),
        (VECTORS, {"x": X, "label": np.full(5, np.nan)}, "Labels must be finite"),
        (VECTORS, {"x": X.astype(np.uint8)}, "Raw pixels"),
        (VECTORS, {"x": X.astype(object)}, "pickled"),
        (TOKENS, {"input_ids": X, "attention_mask": X}, "type float32"),
        (signature(dtype="int8", x=("batch",)), {"x": np.array([300])}, "300, which does not fit in int8"),
        (signature(dtype="float16", x=("batch",)), {"x": np.array([1e6])}, "finite float16"),
        (signature(x=("batch", 9, 8, 8)), {"x": np.zeros((2, 8, 8, 9))}, "channels-last"),
    ],
)
def test_misfits_are_refused_at_open(saved, model, arrays, message):
    with pytest.raises(InputError, match=message):
        saved(model, **arrays)


def test_nan_names_its_row(saved):
    data = saved(x=np.where(X == 10, np.nan, X))
    with pytest.raises(InputError, match=r"row 3 of .* holds nan"):
        everything(data)


@pytest.mark.parametrize(("name", "writer"), [("x.npz", np.savez), ("x.npy", np.save)])
@pytest.mark.parametrize("kept", [0, 20, 150])
def test_truncated_files(tmp_path, name, writer, kept):
    path = tmp_path / name
    writer(path, X)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match="is not a whole"):
        open_dataset(path, VECTORS, scratch=tmp_path)


def test_missing_and_unknown_files(tmp_path):
    with pytest.raises(InputError, match="There is no data at"):
        open_dataset(tmp_path / "x.pkl", VECTORS, scratch=tmp_path)
    (tmp_path / "x.pkl").touch()
    with pytest.raises(InputError, match=r"\.npz, \.npy, \.csv"):
        open_dataset(tmp_path / "x.pkl", VECTORS, scratch=tmp_path)


def test_threads_read_their_own_rows_in_flat_memory(tmp_path):
    np.savez(tmp_path / "x.npz", x=np.repeat(np.arange(400, dtype=np.float32)[:, None], 10_000, axis=1))  # 16 MB
    tracemalloc.start()
    data = open_dataset(tmp_path / "x.npz", signature(x=("batch", 10_000)), scratch=tmp_path)
    with ThreadPoolExecutor(4) as pool:
        means = list(pool.map(lambda row: everything(data[row : row + 1])["x"].mean(), range(400)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert means == list(range(400))
    assert peak < 4e6
