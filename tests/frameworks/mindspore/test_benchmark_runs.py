import numpy as np

from benchmarks.training.mindspore_qat.runs import Bench, Run
from benchmarks.training.mindspore_qat.training import Rows


def test_a_run_is_measured_once(tmp_path):
    random = np.random.default_rng(0)
    rows = Rows(random.random((64, 1, 28, 28), np.float32), random.integers(10, size=64))
    bench, run = Bench(tmp_path, rows, "test", rows, first_steps=1, steps=1), Run("lenet", "defaults", "pynative", 0)
    result = bench.result(run)
    assert result["integer_kernels"] == result["kernels"] == 5
    assert result["bytes"] < bench.checkpoint("lenet").stat().st_size / 3
    (tmp_path / result["file"]).unlink()
    assert bench.result(run) == result and not (tmp_path / result["file"]).exists()
