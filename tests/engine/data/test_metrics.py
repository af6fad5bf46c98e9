"""Each metric against its direct formula, and on every form of outputs and labels."""

import math
import sys

import numpy as np
import pytest

from featherweight.engine.core.errors import InputError
from featherweight.engine.data.metrics import Evidence, fidelity_db, find_metric
from featherweight.engine.data.metrics.custom import call_function


def score(metric, outputs, labels=None, reference=None, parts=None, batch=7):
    def batches(arrays):
        arrays = arrays if isinstance(arrays, dict) else {"y": arrays}
        rows = len(next(iter(arrays.values())))
        return [{name: np.asarray(x)[at : at + batch] for name, x in arrays.items()} for at in range(0, rows, batch)]

    found, expected = batches(outputs), batches(outputs if reference is None else reference)
    sizes = [len(next(iter(arrays.values()))) for arrays in expected]
    labels = None if labels is None else np.asarray(labels)
    scorer = find_metric(metric).scorer(Evidence(expected, sizes[0], labels, parts or {}))
    lines = [
        scorer.statistics(found[i], expected[i], None if labels is None else labels[i * batch :][:size], size)
        for i, size in enumerate(sizes)
    ]
    return float(scorer.score(np.concatenate(lines).sum(axis=0)))


def decibels(expected, found):
    return 10 * math.log10(np.sum(expected**2) / np.sum((found - expected) ** 2))


@pytest.mark.parametrize("seed", range(20))
def test_metrics_equal_their_formulas(seed):
    random = np.random.default_rng(seed)
    rows, classes = random.integers(1, 60), random.integers(4, 12)
    before = random.normal(size=(rows, classes))
    after = before + random.normal(size=before.shape)
    labels, answers = random.integers(classes, size=rows), after.argmax(axis=1)
    batch = int(random.integers(1, 20))
    f1 = [2 * np.sum((answers == c) & (labels == c)) / (np.sum(answers == c) + np.sum(labels == c)) for c in {*labels}]
    expected = {
        "accuracy": np.mean(answers == labels),
        "top3": np.mean((np.argsort(-after)[:, :3] == labels[:, None]).any(axis=1)),
        "f1": np.mean(f1),
        "agreement": np.mean(answers == before.argmax(axis=1)),
        "sqnr": decibels(before, after),
        "cosine": np.mean((before * after).sum(1) / np.linalg.norm(before, axis=1) / np.linalg.norm(after, axis=1)),
        "mse": np.mean((after - before) ** 2),
    }
    assert {name: score(name, after, labels, before, batch=batch) for name in expected} == pytest.approx(expected)
    assert score("mse", after, 2 * before, before) == pytest.approx(np.mean((after - 2 * before) ** 2))


ANSWERS, LABELS = np.array([1, 1, 0, 0, 1]), np.array([1, 0, 0, 0, 1])
SCORES = np.eye(2)[ANSWERS]


@pytest.mark.parametrize(
    "outputs",
    [
        SCORES,
        SCORES[:, :, None, None],
        SCORES[:, None],
        (SCORES * 255).astype(np.uint8),
        ANSWERS,
        ANSWERS[:, None] == 1,
        0.2 + 0.6 * ANSWERS,
        0.4 * ANSWERS[:, None] - 0.2,
    ],
)
@pytest.mark.parametrize("labels", [LABELS, LABELS[:, None], LABELS.astype(np.float32), LABELS == 1])
def test_every_form_of_a_binary_classifier(outputs, labels):
    assert (score("accuracy", outputs, labels), score("f1", outputs, labels)) == (0.8, 0.8)


def test_one_hot_labels():
    assert score("accuracy", SCORES, np.eye(2)[LABELS]) == 0.8
    assert score("accuracy", SCORES, 0.05 + 0.9 * np.eye(2)[LABELS]) == 0.8


def test_ignored_tokens_do_not_count():
    outputs = np.eye(3)[[[0, 1, 2], [2, 2, 2]]]
    labels = [[0, 2, -100], [2, -100, -100]]
    assert score("accuracy", outputs, labels) == pytest.approx(2 / 3)
    assert score("top2", outputs, labels) == pytest.approx(2 / 3)
    assert score("f1", outputs, labels) == pytest.approx((1 + 2 / 3) / 2)


def test_constant_scores_do_not_win_top_k():
    assert score("top-2", np.zeros((10, 10)), np.arange(10)) == 0.2


@pytest.mark.parametrize(
    ("metric", "outputs", "labels", "message"),
    [
        ("accuracy", SCORES, None, "Expected labels"),
        ("accuracy", SCORES, LABELS + 1, "from 0 to 1 .* from 1 to 2. They seem to count from 1"),
        ("accuracy", SCORES, LABELS - 1, "found labels from -1 to 0"),
        ("accuracy", SCORES, LABELS * np.nan, "found nan"),
        ("accuracy", SCORES, list("abcde"), "such as 'a'"),
        ("accuracy", SCORES, np.ones((5, 2)), "sums to 2"),
        ("accuracy", SCORES, np.ones((5, 3)), r"1 label per row .* shape \[5, 3\]"),
        ("accuracy", SCORES, [-100] * 5, "only -100"),
        ("top5", SCORES, LABELS, "more than 5 classes"),
        ("f1", SCORES, LABELS * 0, "only class 0"),
        ("mse", SCORES, SCORES * np.nan, "finite labels"),
        ("sqnr", np.array(["a"]), None, "numeric output"),
    ],
)
def test_unusable_labels_and_outputs(metric, outputs, labels, message):
    with pytest.raises(InputError, match=message):
        score(metric, outputs, labels)


def test_the_worst_float_output_decides():
    before = {"large": np.full((4, 2), 100.0), "small": np.ones((4, 2)), "index": np.arange(4)}
    after = {"large": before["large"] + 1, "small": before["small"] + [0.1, -0.1], "index": np.arange(4) + 50}
    assert score("sqnr", after, reference=before) == pytest.approx(20)
    assert score("cosine", after, reference=before) == pytest.approx(1 / math.sqrt(1.01))
    assert fidelity_db([{"index": np.array([10])}], [{"index": np.array([11])}]) == pytest.approx(20)


def test_the_worst_part_decides_where_parts_fit():
    random = np.random.default_rng(0)
    before = random.normal(size=(9, 6, 5)) * np.array([100, 100, 100, 100, 1, 1])[:, None]
    after = before + 0.1 * random.normal(size=before.shape)
    parts = np.array([3, 3, 3, 3, 8, 8]).reshape(1, 6, 1)
    scores_alone = decibels(before[:, 4:], after[:, 4:])
    for shaped in (parts, parts[0], parts.repeat(5, axis=2)):
        assert score("sqnr", after, reference=before, parts={"y": shaped}) == pytest.approx(scores_alone)
    pooled = fidelity_db([{"y": before[:1]}, {"y": before[1:]}], [{"y": after[:1]}, {"y": after[1:]}], {"y": parts})
    assert pooled == pytest.approx(scores_alone)
    for misfit in (parts.reshape(1, 1, 6), parts[None]):
        assert fidelity_db([{"y": before}], [{"y": after}], {"y": misfit}) == pytest.approx(decibels(before, after))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([1.0, 2.0], [1.0, 2.0], 200),
        ([0.0], [0.0], 200),
        ([0.0], [1.0], -200),
        ([], [], 200),
        (10.0, 11.0, 20),
        ([1e30], [1.1e30], 20),
        ([-math.inf, 10.0], [-math.inf, 11.0], 20),
        ([-math.inf, 10.0], [math.inf, 10.0], -math.inf),
        ([1.0], [math.nan], -math.inf),
        ([1.0], [[1.0]], -math.inf),
        ([], [1.0], -math.inf),
    ],
)
def test_sqnr_at_the_edges(before, after, expected):
    found = fidelity_db([{"y": np.array(before, np.float32)}], [{"y": np.array(after, np.float32)}], {})
    assert found == pytest.approx(expected, abs=1e-4)


def test_a_function_is_imported_from_the_current_directory(tmp_path, monkeypatch):
    (tmp_path / "own_scores.py").write_text("def total(outputs, labels):\n    return outputs['y'].sum() + labels[0]\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    function = find_metric("own_scores:total").function
    assert call_function(function, "total", [{"y": np.ones((2, 3))}, {"y": np.ones((1, 5))}], np.array([100])) == 111
    with pytest.raises(InputError, match=r"function mean\(outputs, labels\)"):
        find_metric("own_scores:mean")
    with pytest.raises(InputError, match="Could not import 'absent_scores'"):
        find_metric("absent_scores:total")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda outputs, labels: outputs["z"], r"raised KeyError: 'z'.*\(y\)"),
        (lambda outputs, labels: math.nan, "found nan"),
        (lambda outputs, labels: outputs["y"], "one finite number"),
    ],
)
def test_a_faulty_function_is_reported(function, message):
    with pytest.raises(InputError, match=message):
        call_function(function, "mine", [{"y": np.ones(2)}], None)
