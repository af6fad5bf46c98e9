import numpy as np

from benchmarks.cuts.replay import Stored, choose, is_within_budget

ROWS, SPARE = 1500, 500


def models_and_labels():
    random = np.random.default_rng(0)
    margins = random.normal(0, 5, ROWS + SPARE)
    labels = (random.random(ROWS) < 1 / (1 + np.exp(-margins[:ROWS]))).astype(np.int64)

    def noisy(spread, speedup):
        found = margins + random.normal(0, spread, len(margins))
        return Stored(np.stack([-found / 2, found / 2], 1).astype(np.float32), speedup, is_cut=spread > 0)

    return [noisy(0, 1), noisy(0.05, 2), noisy(0.1, 4), noisy(5, 8)], labels


def test_the_fastest_candidate_within_budget_is_chosen():
    models, labels = models_and_labels()
    assert [model.speedup for model in choose(models, labels, np.arange(800))] == [4, 4]


def test_a_candidate_that_is_only_lucky_passes_on_labels_alone():
    models, labels = models_and_labels()
    lucky = models[-1]
    right = [model.logits[:ROWS].argmax(1) == labels for model in (models[0], lucky)]
    broken, mended = np.flatnonzero(right[0] & ~right[1]), np.flatnonzero(~right[0] & right[1])
    tune = np.concatenate([broken[: len(mended)], mended, np.flatnonzero(right[0] == right[1])[:400]])
    plain, cautious = choose(models, labels, tune)
    assert (plain.speedup, cautious.speedup) == (8, 4)
    splits = tune, np.setdiff1d(np.arange(ROWS), tune)
    assert [is_within_budget(models[0], x, labels, *splits) for x in (plain, cautious)] == [False, True]
