import math

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

from benchmarks.exporters import rules, tables
from benchmarks.exporters.rules import Runner, Standing
from benchmarks.race.builders.job import read_rows
from benchmarks.race.fidelity import outputs, sqnr_db
from benchmarks.race.results import Entry


def runner(speedup, decibels=25.0, label="any"):
    return Runner(Entry(label, speedup=speedup), decibels)


FAILED = Runner(Entry("failed", error="no"))


def test_the_best_peer_is_the_fastest_within_budget_that_beats_float():
    peers = [runner(3.0, 19.9), runner(2.0, 20.0, "edge"), runner(1.5), FAILED]
    assert Standing("any", peers).best_peer.entry.label == "edge"
    assert Standing("any", [runner(0.9), FAILED]).best_peer is None


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"ours": runner(1.94)}, None),
        ({"ours": runner(1.92)}, "is at 0.960 of the best peer"),
        ({"ours": runner(0.9), "peers": []}, "is at 0.900 of the best peer"),
        ({"ours": runner(3.0, 19.9)}, "is over budget on `test`"),
        ({"ours": FAILED}, "failed"),
        ({}, "was not run"),
        ({"ours": runner(None, None), "reason": "Nothing was faster."}, None),
        ({"ours": runner(None, None), "reason": ""}, "is unchanged without a reason"),
        ({"ours": runner(None, None), "reason": "Its outputs are random.", "random": True}, None),
        ({"ours": runner(None, None), "reason": "No.", "random": True}, "is random, and the report does not say so"),
    ],
)
def test_a_model_matches_the_best_peer_or_is_unchanged_with_a_reason(fields, fault):
    assert Standing("any", **{"peers": [runner(2.0)]} | fields).fault == fault


def test_three_models_must_be_clearly_faster_within_budget():
    fast, slow, lossy = (Standing("any", [], ours) for ours in (runner(1.2), runner(1.19), runner(2.0, 10.0)))
    assert rules.faults([fast, fast, fast, slow]) == []
    assert rules.faults([fast, fast, slow, lossy])[-1] == "2 of the 3 models needed reach 1.2×"
    assert tables.verdict([fast, fast, fast]).startswith("Met")
    assert tables.verdict([fast, fast, slow]).startswith("Missed")


def test_the_table_has_the_ratio_or_the_reason():
    compressed = Standing("dinov2", [runner(2.0, 21.0, "peer")], runner(3.0, 22.0))
    unchanged = Standing("piper", [runner(2.0, -math.inf)], runner(None, None), "Its outputs\nare random.")
    first, second = tables.headline([compressed, unchanged]).splitlines()[2:]
    assert first.endswith("| 3.00×, 22.0 dB | peer | 2.00×, 21.0 dB | 1.50 |")
    assert second.endswith("| Unchanged: Its outputs are random. | None within budget beats float | – | 1.00 |")


def test_sqnr_pools_the_rows_and_takes_the_worst_output():
    expected = {"large": np.full(4, 1000.0), "small": np.ones(4)}
    noisy = {"large": expected["large"] + 1, "small": expected["small"] + 0.2}
    assert sqnr_db([(expected, noisy), *[(expected, expected)] * 3]) == pytest.approx(20)
    assert sqnr_db([(expected, expected)]) == math.inf
    for broken in (np.ones(1), np.full(4, np.nan)):
        assert sqnr_db([(expected, expected | {"small": broken})]) == -math.inf


def test_rows_fit_inputs_without_a_batch_axis_and_a_zipmap_is_an_output(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 1]>
        scaled (float[N, 2] x, float[2] scales, float gain) => (int64[N, 1] label, seq(map(int64, float)) scores) {
            scaled = Mul(x, scales)
            y = Mul(scaled, gain)
            label = ArgMax<axis = 1>(y)
            scores = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(y)
        }""")
    onnx.save(model, tmp_path / "model.onnx")
    arrays = {"x": [[1, 2], [3, 4]], "scales": [[1, 1], [1, 10]], "gain": [1, 2]}
    np.savez(tmp_path / "rows.npz", **{name: np.array(values, np.float32) for name, values in arrays.items()})
    rows = read_rows(tmp_path / "rows.npz", tmp_path / "model.onnx")
    assert [array.shape for array in rows[1].values()] == [(1, 2), (2,), ()]
    found = outputs(onnxruntime.InferenceSession(tmp_path / "model.onnx"), rows[1])
    assert {name: array.tolist() for name, array in found.items()} == {"scores": [[6, 80]]}
