import pytest

from benchmarks.graph_kinds import check
from featherweight.engine.backends.onnx import upgrade, writer


# The large seeds once showed faults.
@pytest.mark.parametrize("seed", [*range(35), 337, 10073, 20524, 21222, 21383])
def test_a_random_graph_is_right_in_float_and_in_int8(seed, tmp_path):
    assert check.check_recipe(seed, tmp_path).sqnr_db >= check.INT8_DB


@pytest.mark.parametrize("seed", [2, 4])
def test_a_random_graph_is_compressed(seed, tmp_path):
    assert not check.check_compress(seed, tmp_path).is_unchanged


def reverse_the_scales(monkeypatch):
    monkeypatch.setattr(writer, "_per_channel", lambda scale: -scale.reshape(-1)[::-1])


def write_no_integers(monkeypatch):
    for method in ("static", "dynamic"):
        monkeypatch.setattr(writer._LayerWriter, method, lambda *arguments: None)


def forget_the_old_softmax(monkeypatch):
    for operator in ("Softmax", "LogSoftmax"):
        monkeypatch.delitem(upgrade._CHANGES, operator)


@pytest.mark.parametrize(
    ("spoil", "seed", "complaint"),
    [
        (reverse_the_scales, 0, "in int8"),
        (write_no_integers, 0, "are integers"),
        (forget_the_old_softmax, 1835, "in float"),
    ],
)
def test_the_check_notices_a_fault(spoil, seed, complaint, monkeypatch, tmp_path):
    spoil(monkeypatch)
    with pytest.raises(AssertionError, match=complaint):
        check.check_recipe(seed, tmp_path)
