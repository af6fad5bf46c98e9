"""Embeddings and tags, from models that look each token up in a table."""

import numpy as np
import onnx
import pytest
from scipy.stats import spearmanr

import featherweight
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.progress import Progress
from featherweight.engine.data.metrics import Evidence
from featherweight.engine.data.metrics.entities import EntityF1
from featherweight.engine.data.metrics.ranks import Spearman
from featherweight.engine.data.readers import open_dataset
from featherweight.engine.pipeline.source import from_file
from featherweight.engine.tuning.budget import parse_budget
from featherweight.engine.tuning.judge import PairedJudge
from featherweight.engine.tuning.rank_tally import RankTally
from tests import graphs

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def lookup(path, table, output):
    """Token 0 is padding."""
    inputs = "int64[batch, tokens] input_ids, int64[batch, tokens] attention_mask"
    text = f"g ({inputs}) => (float[batch, tokens, {table.shape[1]}] {output}) {{ {output} = Gather (t, input_ids) }}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(table.astype(np.float32), "t"))
    onnx.save(model, path)
    return path


def judged(folder, tables, output, rows, metric=None, max_drop="1%", **options):
    original, candidate = (lookup(folder / f"{i}.onnx", table, output) for i, table in enumerate(tables))
    data = open_dataset(rows, from_file("", original).signature, scratch=folder)
    budget = parse_budget(metric, max_drop, None, labelled=data.labels is not None)
    judge = PairedJudge(OnnxRuntime(), data, budget, batch=3, scratch=folder, progress=Progress(), **options)
    judge.check(original)
    return judge.baseline(original), judge.judge(candidate, among=3)


def arrays(ids, **others):
    return {"input_ids": ids, "attention_mask": (ids > 0).astype(np.int64), **others}


def test_pairs_are_scored_by_spearman_and_single_rows_by_cosine(tmp_path):
    random = np.random.default_rng(0)
    table = random.normal(size=(30, 6)).astype(np.float32)
    tables = table, table + random.normal(0, 0.02, table.shape).astype(np.float32)
    ids = random.integers(1, 30, (200, 2, 5)) * (np.arange(5) < random.integers(1, 6, (200, 2, 1)))

    def cosines(table):
        vectors = (table[ids] * (ids > 0)[..., None]).sum(2)
        return vectors.prod(1).sum(1) / np.linalg.norm(vectors, axis=2).prod(1)

    rows = arrays(ids, label=np.round(2 * cosines(table) + random.normal(0, 0.5, 200)))
    baseline, verdict = judged(tmp_path, tables, "last_hidden_state", rows)
    assert baseline.metric == "spearman"
    expected = [spearmanr(cosines(x), rows["label"]).statistic for x in tables]
    assert [baseline.score, verdict.score] == pytest.approx(expected, abs=1e-4)
    assert verdict.interval[0] < verdict.expected < verdict.score < verdict.interval[1]

    baseline, verdict = judged(tmp_path, tables, "last_hidden_state", rows, "cosine")
    assert (verdict.rows, verdict.within_budget) == (400, True)
    for single, max_drop in ((arrays(ids[:, 0]), None), (arrays(ids[:, 0], label=np.arange(200) % 2), "1%")):
        baseline, _ = judged(tmp_path, tables, "last_hidden_state", single, max_drop=max_drop)
        assert (baseline.metric, baseline.limit) == ("cosine", pytest.approx(0.99))
    with pytest.raises(InputError, match="Expected pairs"):
        judged(tmp_path, tables, "last_hidden_state", single, "spearman")


def test_weighted_ranks_are_those_of_repeated_rows():
    random = np.random.default_rng(0)
    lines, counts = random.integers(0, 6, (40, 2)).astype(float), random.integers(0, 4, (5, 40))
    scorer = Spearman(Evidence([{"y": lines}], 40, lines[:, 1]))
    expected = [spearmanr(*lines.repeat(row, axis=0).T).statistic for row in counts]
    assert scorer.resampled(lines, counts) == pytest.approx(expected)


def test_spearmans_interval_is_as_wide_as_its_error():
    random, tallies = np.random.default_rng(0), []
    for _ in range(300):
        labels = random.normal(size=300)
        original = labels + random.normal(0, 0.6, 300)
        tallies.append(RankTally(Spearman(Evidence([{"y": labels}], 300, labels))))
        tallies[-1].add(*(np.stack([x, labels], 1) for x in (original, original + random.normal(0, 0.2, 300))))
    widths = [spread.below + spread.above for spread in (tally.spread(0.025) for tally in tallies[:4])]
    assert np.mean(widths) == pytest.approx(3.92 * np.std([tally.difference for tally in tallies]), rel=0.2)


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize(
    ("metric", "expected"),
    [("accuracy", 7 / 8), ("agreement", 7 / 8), ("cosine", 7 / 8), ("sqnr", 10 * np.log10(4)), (None, 6 / 8)],
)
def test_padding_never_counts(tmp_path, metric, expected, ragged):
    """Token t has the tag t - 1. The candidate takes the last for an O, and says something wild of padding."""
    table = np.eye(6)[:, 1:]
    other = table[[0, 1, 2, 3, 4, 1]] + 99 * np.outer(np.arange(6) == 0, np.arange(5))
    ids = np.array([[2, 3, 1, 0, 0], [4, 5, 0, 0, 0], [2, 0, 0, 0, 0], [4, 1, 0, 0, 0]])
    rows = arrays(ids, label=np.maximum(ids - 1, 0))
    if ragged:
        rows = [{name: x[row][ids[row] > 0] for name, x in rows.items()} for row in range(4)]
    max_drop = None if metric == "sqnr" else "1%"
    baseline, verdict = judged(tmp_path, (table, other), "logits", rows, metric, max_drop, class_names=TAGS)
    assert baseline.metric == (metric or "entity_f1")
    assert verdict.score == pytest.approx(expected)


@pytest.mark.parametrize(
    ("names", "wanted", "found", "line"),
    [
        (TAGS, "B-PER I-PER B-PER O B-LOC", "B-PER I-PER I-PER O I-LOC", [1, 2, 3]),
        (TAGS, "B-PER - I-PER B-LOC I-LOC", "B-PER O I-PER B-LOC I-PER", [1, 3, 2]),
        (["O", "B-X", "I-X", "E-X", "S-X"], "S-X B-X E-X B-X E-X", "S-X I-X E-X I-X S-X", [2, 4, 3]),
        (None, "B-PER I-PER B-PER O B-LOC", "B-PER I-PER I-PER O I-LOC", [1, 2, 3]),
    ],
)
def test_an_entity_is_right_with_its_kind_and_both_ends(names, wanted, found, line):
    labels, answers = (
        np.array([[-100 if x == "-" else (names or TAGS).index(x) for x in row.split()]]) for row in (wanted, found)
    )
    outputs = {"logits": np.eye(5)[answers]}
    scorer = EntityF1(Evidence([outputs], 1, labels, class_names=names))
    assert scorer.statistics(outputs, outputs, labels, 1).tolist() == [line]


def test_unnamed_classes_in_another_order_are_refused():
    with pytest.raises(InputError, match="does not name its classes"):
        EntityF1(Evidence([{"logits": np.ones((1, 3, 5))}], 1, np.array([[0, 2, 4]])))


def test_a_bare_encoder_is_cut_within_a_budget_on_pairs():
    case = graphs.redundant_encoder(1200)
    case.proto.graph.node[-1].output[0] = case.proto.graph.output[0].name = "sentence_embedding"
    vectors = graphs.run(case.proto, [case.rows])[0]["sentence_embedding"].reshape(600, 2, -1)
    pairs = {name: x.reshape(600, 2, -1) for name, x in case.rows.items()}
    pairs["label"] = vectors.prod(1).sum(1) / np.linalg.norm(vectors, axis=2).prod(1)
    result = featherweight.compress(case.proto, pairs, methods="prune", goal="size", max_drop="1%")
    assert result.report.budget.metric == "spearman"
    assert result.plan.recipe.cuts
    assert result.report.result.score >= 0.99
