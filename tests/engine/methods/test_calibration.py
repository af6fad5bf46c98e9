import tracemalloc

import numpy as np

from featherweight.engine.core.progress import Progress
from featherweight.engine.methods import calibration
from featherweight.engine.methods.calibration import Batches, Calibration
from tests import graphs


def test_memory_does_not_grow_with_the_rows(lab):
    bench = lab(graphs.outlier_channels())
    layers = list(bench.model.graph.layers.values())

    def peak(count):
        rows = ({"x": np.random.default_rng(seed).normal(size=(16, 6, 64)).astype("f")} for seed in range(2 * count))
        observed = Calibration(bench.model, Batches(count, lambda: (next(rows) for _ in range(count))), Progress())
        tracemalloc.start()
        try:
            observed.input_of(layers[0])
            list(observed.grams(layers))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    streamed = 300 * len(layers) * 16 * 6 * 64 * 4
    assert peak(330) - peak(30) < 0.05 * streamed


def test_grams_are_the_same_however_many_passes_they_take(lab, monkeypatch):
    bench = lab(graphs.mlp())
    layers, batches = list(bench.model.graph.layers.values()), bench.case.batches(4)
    observed = Calibration(bench.model, Batches(len(batches), lambda: batches), Progress())
    together = {layer.name: gram for layer, gram in observed.grams(layers)}
    np.testing.assert_allclose(together["first"][0], bench.case.rows["x"].T @ bench.case.rows["x"], atol=1e-3)
    monkeypatch.setattr(calibration, "_GRAM_BYTES_PER_PASS", -(10**9))
    apart = {layer.name: gram for layer, gram in observed.grams(layers)}
    np.testing.assert_equal(apart, together)


def test_padding_counts_towards_ranges_but_not_towards_means(lab):
    bench = lab(graphs.encoder())
    table = bench.model.graph.layers["embedded"].weights()[0]
    ids = bench.case.rows["input_ids"]
    summary = bench.planner.stage(bench.recipe()).calibration.input_of(bench.model.graph.layers["q"])
    np.testing.assert_allclose(summary.mean[0], table[ids[ids > 0]].mean(0), atol=1e-5)
    np.testing.assert_array_equal(summary.high, table[ids.ravel()].max(0))
