import pickle
import tracemalloc

import numpy as np
import pytest

from featherweight.engine.core.executor import Batches, Executor, Outcome, Shard
from featherweight.engine.core.progress import Progress
from featherweight.engine.methods import calibration
from featherweight.engine.methods.calibration import Calibration
from featherweight.engine.methods.observation import observe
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


class InShards(Executor):
    """Splits the batches as a cluster would, and sends each shard's findings through a pickle."""

    tasks = 0

    def shards(self, batches, *, few=False):
        return [Shard(batches, start, start + 70) for start in range(0, batches.count, 70)]

    def map(self, tasks, advance=None):
        for outcome in super().map(tasks):
            self.tasks += 1
            yield Outcome(pickle.loads(pickle.dumps(list(outcome.results))))


def images_of_many_sizes(rows):
    text = """g (float[batch, 16, h, w] x) => (float[batch, 16, a, b] y) {
        y = Conv <strides = [2, 1], dilations = [1, 2], pads = [1, 0, 1, 1]> (x, k) }"""
    return graphs.make(text, {"k": (16, 16, 3, 3)}, {"x": (rows, 16, 12, 9)})


@pytest.mark.parametrize(
    ("make", "tasks"), [(graphs.encoder, 3), (graphs.residual_convnet, 3), (images_of_many_sizes, 5)]
)
def test_shards_come_to_what_one_pass_does(lab, make, tasks):
    """The two later shards are done again only where they cannot guess how many vectors came before them."""
    bench = lab(make(rows=600))
    batches = bench.case.batches(3)
    if make is images_of_many_sizes:
        batches = [{"x": batch["x"][:, :, : 3 + number % 9]} for number, batch in enumerate(batches)]
        batches[5]["x"] = batches[5]["x"] * np.nan
    shards = InShards()
    whole, parts = (observe(bench.model, Batches.of(batches), x, lambda _: None) for x in (Executor(), shards))
    assert shards.tasks == tasks
    np.testing.assert_equal(*({name: vars(x) for name, x in seen.histograms.items()} for seen in (whole, parts)))
    for view, summary in whole.inputs.items():
        for name in ("low", "high", "samples", "sample_ranges"):
            np.testing.assert_array_equal(getattr(parts.inputs[view], name), getattr(summary, name))
        for name in ("mean", "peaks"):
            np.testing.assert_allclose(getattr(parts.inputs[view], name), getattr(summary, name), 1e-13, 1e-15)
        assert parts.inputs[view].spread(np.ones(len(summary.low))) == summary.spread(np.ones(len(summary.low)))
