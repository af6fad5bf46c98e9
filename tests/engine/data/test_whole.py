import numpy as np
import pytest

from featherweight.engine.core.errors import InputError
from featherweight.engine.data.synthetic import synthetic_rows
from tests.engine.data.inputs import everything, opened, signature

STREAM = signature(x=("?", "?"), state=(2, "?", 4), rate=())
VOICE = signature(scales=(3,), x=("batch", "n"))
X, STATES = np.arange(15.0).reshape(5, 3), np.arange(40.0).reshape(5, 2, 1, 4)


@pytest.mark.parametrize(
    "model", [STREAM, signature(state=(2, "?", 4), x=("?", 3)), signature(x=(1, 3), state=(2, 1, 4))]
)
@pytest.mark.parametrize("state", [STATES, STATES[:, :, 0], STATES[:, :, 0].transpose(1, 0, 2)])
def test_each_row_gets_its_own_state(tmp_path, model, state):
    np.savez(tmp_path / "rows.npz", x=X, state=state, rate=np.array(16000))
    assert model.fixed_batch == 1
    batches = [batch.inputs for batch in opened(tmp_path / "rows.npz", model, tmp_path).batches(1)]
    assert [inputs["state"].tolist() for inputs in batches] == STATES.tolist()
    assert [inputs["x"].tolist() for inputs in batches] == X[:, None].tolist()


@pytest.mark.parametrize(
    "items",
    [
        [{"x": X[[i]], "state": STATES[i], "rate": 8000} for i in range(5)],
        [{"x": X[i], "state": STATES[i, :, 0], "rate": 8000} for i in range(5)],
        [{"x": X, "state": np.concatenate(STATES, axis=1), "rate": 8000}],
    ],
)
def test_feeds_from_python(tmp_path, items):
    assert [x.inputs["state"].tolist() for x in opened(items, STREAM, tmp_path).batches(1)] == STATES.tolist()


@pytest.mark.parametrize("scales", [[1, 2, 3], [[1, 2, 3]], [[1, 2, 3]] * 5])
def test_a_vector_of_settings_is_shared_by_a_batch(tmp_path, scales):
    assert VOICE.fixed_batch is None
    inputs = everything(opened({"x": X, "scales": np.array(scales)}, VOICE, tmp_path))
    assert (inputs["scales"].tolist(), inputs["x"].tolist()) == ([1, 2, 3], X.tolist())


def test_refusals(tmp_path):
    with pytest.raises(InputError, match="one value for a whole batch"):
        everything(opened({"x": X, "scales": X}, VOICE, tmp_path))
    with pytest.raises(InputError, match=r"shape \[2, 3, 4\].*stack 5 values"):
        opened(
            {"x": X, "state": np.zeros((2, 3, 4)), "rate": np.array(1)},
            signature(x=("?", 3), state=(2, 1, 4), rate=()),
            tmp_path,
        )


def test_made_up_inputs_have_the_declared_shapes(tmp_path):
    assert next(opened(synthetic_rows(STREAM, 2), STREAM, tmp_path).batches(1)).inputs["state"].shape == (2, 1, 4)
    assert everything(opened(synthetic_rows(VOICE, 2), VOICE, tmp_path))["scales"].shape == (3,)
