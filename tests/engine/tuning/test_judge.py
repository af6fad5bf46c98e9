"""The judge, driven through a runtime whose models are NumPy functions."""

import gc
import math
import tracemalloc
import weakref
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from featherweight.engine.core.errors import InputError, RuntimeFailure
from featherweight.engine.core.progress import Progress
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.tuning.budget import Budget, parse_budget
from featherweight.engine.tuning.function_judge import FunctionJudge
from featherweight.engine.tuning.judge import PairedJudge
from featherweight.engine.tuning.verdict import ClassChange

ORIGINAL, CANDIDATE = Path("original"), Path("candidate")


class NumberedRows:
    """A row's only input is its number, so that a model can be a table of outputs."""

    def __init__(self, count, labels):
        self.count, self.labels = count, labels

    def __len__(self):
        return self.count

    def read(self, indices):
        return {"row": np.array(indices)}

    def describe(self, index):
        return f"row {index}"


class FunctionSession:
    def __init__(self, model):
        self.model = model

    def run(self, inputs):
        outputs = self.model(inputs["row"]) if callable(self.model) else self.model[inputs["row"]]
        return outputs if isinstance(outputs, dict) else {"logits": outputs}


class CountingProgress(Progress):
    def __init__(self):
        self.tasks = []

    @contextmanager
    def task(self, description, total=None):
        steps = []
        yield steps.append
        self.tasks.append((sum(steps), total))


class Bench:
    """A judge, and the runtime that it is given."""

    def __init__(self, scratch, original, labels=None, *, rows=None, batch=8, options=(None, None, None), **settings):
        self.models = {ORIGINAL: original}
        self.sessions = weakref.WeakSet()
        self.progress = CountingProgress()
        dataset = Dataset(NumberedRows(len(original) if rows is None else rows, labels))
        budget = parse_budget(*options, labelled=labels is not None)
        self.judge = PairedJudge(
            self, dataset, budget, batch=batch, scratch=scratch, progress=self.progress, **settings
        )

    def open(self, path, threads=1):
        session = FunctionSession(self.models[path])
        self.sessions.add(session)
        return session

    def baseline(self):
        return self.judge.baseline(ORIGINAL)

    def verdict(self, candidate):
        self.models[CANDIDATE] = candidate
        return self.judge.judge(CANDIDATE)


def logits(answers, classes=3):
    return np.eye(classes, dtype=np.float32)[answers]


def wrong_at(labels, rows, classes=3):
    answers = labels.copy()
    answers[rows] = (answers[rows] + 1) % classes
    return logits(answers, classes)


LABELS = np.arange(300) % 3
VALUES = np.random.default_rng(0).normal(size=(300, 5))


def test_scores_a_candidate_and_names_what_changed(tmp_path):
    bench = Bench(tmp_path, wrong_at(LABELS, range(30)), LABELS, class_names=["cat", "dog", "eel"])
    baseline = bench.baseline()
    assert (baseline.metric, baseline.score, baseline.rows) == ("accuracy", 0.9, 300)
    assert baseline.limit == pytest.approx(0.891)
    assert bench.judge.warnings == []

    candidate = wrong_at(LABELS, [*range(30), 100, 103])
    candidate[103] *= 5
    candidate[200] *= 1.1
    verdict = bench.verdict(candidate)
    assert (verdict.score, verdict.within_budget, verdict.rows) == (268 / 300, True, 300)
    assert verdict.interval[0] < baseline.limit < verdict.score < verdict.interval[1]
    assert verdict.rows_needed > 300
    assert verdict.classes == [ClassChange("dog", 100, 0.9, 0.88)]
    assert [(row.row, row.label, row.before, row.after) for row in verdict.changed_rows] == [
        ("row 103", "dog", "dog", "eel"),
        ("row 100", "dog", "dog", "eel"),
        ("row 200", "eel", "eel", "eel"),
    ]
    assert verdict.changed_rows[2].sqnr_db == pytest.approx(20, abs=1e-4)
    assert bench.progress.tasks == [(300, 300), (300, 300)]
    assert not bench.verdict(wrong_at(LABELS, range(33))).within_budget


def test_enough_rows_settle_the_question(tmp_path):
    labels = np.arange(1000) % 3
    bench = Bench(tmp_path, logits(labels), labels, batch=100)
    bench.baseline()
    verdict = bench.verdict(logits(labels))
    assert verdict.interval == pytest.approx((1 - 3.69 / 1000, 1), abs=4e-4)
    assert (verdict.rows_needed, verdict.classes, verdict.changed_rows) == (None, [], [])


def test_a_ruined_candidate_stops_early_and_frees_its_session(tmp_path):
    labels = np.sort(LABELS)  # The first third of the file is untouched, so this needs the shuffle.
    bench = Bench(tmp_path, logits(labels), labels)
    bench.baseline()
    gc.disable()
    try:
        verdict = bench.verdict(logits(labels * 0))
        assert not bench.sessions
    finally:
        gc.enable()
    assert (verdict.stopped_early, verdict.within_budget, verdict.rows) == (True, False, 32)
    assert verdict.score == pytest.approx(1 / 3, abs=0.2)
    assert len(verdict.changed_rows) == 10


def test_without_labels_every_part_must_keep_20_db(tmp_path):
    original = VALUES * [100, 100, 100, 100, 1]
    candidate = original * [1, 1, 1, 1, 1.5]
    whole = Bench(tmp_path, original)
    assert (whole.baseline().score, whole.verdict(candidate).within_budget) == (200, True)
    parted = Bench(tmp_path, original, parts={"logits": np.array([[0, 0, 0, 0, 1]])})
    assert parted.baseline().description == "sqnr of 20 dB or more"
    verdict = parted.verdict(candidate)
    assert (verdict.within_budget, verdict.score) == (False, pytest.approx(20 * math.log10(2)))


@pytest.mark.parametrize("metric", ["sqnr", "cosine", "mse", "agreement", "accuracy", "top2", "f1"])
@pytest.mark.parametrize("candidate", [np.full((300, 3), np.nan), np.zeros((300, 4))], ids=["nan", "reshaped"])
def test_broken_outputs_fail_every_metric(tmp_path, metric, candidate):
    bench = Bench(tmp_path, logits(LABELS), LABELS, options=(metric, None, None))
    bench.baseline()
    verdict = bench.verdict(candidate)
    assert (verdict.within_budget, verdict.stopped_early) == (False, True)
    assert verdict.score == {"sqnr": -math.inf, "mse": math.inf, "cosine": -1}.get(metric, 0)
    assert verdict.changed_rows[0].sqnr_db == -200


def test_outputs_without_a_batch_axis(tmp_path):
    def detector(gain):
        return lambda rows: {"boxes": gain * VALUES[rows].reshape(-1, 1), "total": np.float32(gain * 3)}

    bench = Bench(tmp_path, detector(1), rows=297)
    bench.baseline()
    verdict = bench.verdict(detector(1.01))
    assert (verdict.score, verdict.rows) == (pytest.approx(40, abs=1e-3), 297)


def test_a_fixed_batch_size_need_not_divide_the_data(tmp_path):
    def model(rows):
        if len(rows) != 8:
            raise RuntimeFailure("expected 8 rows")
        return wrong_at(LABELS, [0, 1])[rows]

    bench = Bench(tmp_path, model, LABELS[:20], rows=20)
    assert bench.baseline().score == bench.verdict(model).score == 0.9


def test_a_single_column_is_read_as_logits_if_any_row_says_so(tmp_path):
    column = np.full((50, 1), 0.25)
    column[17] = -2
    assert Bench(tmp_path, column, (column > 0).astype(int), batch=1).baseline().score == 1


def test_mse_against_labels_is_lower_is_better(tmp_path):
    bench = Bench(tmp_path, VALUES + 1, VALUES, options=("mse", "5%", None))
    baseline = bench.baseline()
    assert (baseline.higher_is_better, baseline.score, baseline.limit) == pytest.approx((False, 1, 1.05))
    assert [bench.verdict(VALUES + error).within_budget for error in (0.5, 1.02, 1.03)] == [True, True, False]


def test_mse_against_the_original_defaults_to_a_hundredth_of_its_power(tmp_path):
    bench = Bench(tmp_path, VALUES, options=("mse", None, None))
    assert bench.baseline().limit == pytest.approx(np.mean(VALUES**2) / 100)
    assert [bench.verdict(VALUES * gain).within_budget for gain in (1.09, 1.11)] == [True, False]


def test_agreement_reports_classes_by_the_originals_answer(tmp_path):
    bench = Bench(tmp_path, logits(LABELS), options=(None, "1%", None))
    assert bench.baseline().description == "agreement with the original of 0.99 or more"
    verdict = bench.verdict(wrong_at(LABELS, [0, 3, 6]))
    assert (verdict.score, verdict.within_budget) == (0.99, True)
    assert verdict.classes == [ClassChange("0", 100, 1.0, 0.97)]
    assert verdict.changed_rows[0].label is None


def test_a_users_metric_sees_the_whole_split_in_order(tmp_path):
    def closeness(outputs, labels):
        assert labels.tolist() == LABELS.tolist()
        return 10 - np.abs(outputs["logits"] - VALUES).max()

    bench = Bench(tmp_path, VALUES, LABELS, options=(closeness, None, None))
    baseline = bench.baseline()
    assert (baseline.metric, baseline.score, baseline.limit) == ("closeness", 10, 9.9)
    verdict = bench.verdict(VALUES + 0.5)
    assert (verdict.score, verdict.within_budget, verdict.interval) == (9.5, False, None)
    with pytest.raises(RuntimeFailure, match="closeness to return one finite number"):
        bench.verdict(VALUES * np.nan)


def refuses(rows):
    raise RuntimeFailure("index 70000 is out of range")


@pytest.mark.parametrize("step", ["check", "baseline"])
@pytest.mark.parametrize(
    ("original", "labels", "options", "message"),
    [
        (logits(LABELS), np.r_[LABELS[1:], 7], (None, None, None), "from 0 to 2 .* found labels from 0 to 7"),
        (VALUES[:, :1], VALUES[:, 0], (None, None, None), "whole class numbers.*--metric mse"),
        (VALUES, LABELS, ("mse", "1%", None), "percentage means nothing"),
        (VALUES.reshape(300, 1, 5).repeat(2, 1), None, (None, "1%", None), "Expected a classifier"),
        (VALUES[:, :1] + 9, None, (None, "1%", None), "Expected a classifier.*rank_agreement"),
        (VALUES, None, ("rank_agreement", "1%", None), "one number a row"),
        (refuses, None, (None, None, None), "does not run on this data: index 70000"),
    ],
)
def test_bad_input_shows_on_the_first_batches(tmp_path, step, original, labels, options, message):
    calls = []

    def model(rows):
        calls.append(rows)
        return FunctionSession(original).run({"row": rows})

    bench = Bench(tmp_path, model, labels, rows=300, batch=1, options=options)
    with pytest.raises(InputError, match=message):
        getattr(bench.judge, step)(ORIGINAL)
    assert len(calls) < (2 if step == "check" else 300)


def test_refuses_what_no_candidate_could_meet(tmp_path):
    with pytest.raises(InputError, match=r"0\.95 or more, but the original itself scores 0\.9\."):
        Bench(tmp_path, wrong_at(LABELS, range(30)), LABELS, options=(None, None, 0.95)).baseline()
    with pytest.raises(InputError, match="found NaN"):
        Bench(tmp_path, VALUES * np.nan).judge.check(ORIGINAL)
    with pytest.raises(InputError, match="found none"):
        Bench(tmp_path, VALUES[:0])


@pytest.mark.parametrize(
    ("original", "labels", "warning"),
    [
        (VALUES[:, :3], LABELS, "no better than chance"),
        (wrong_at(LABELS, range(300)), LABELS, "gets 0.0% of the labels right"),
        (logits(LABELS * 0), None, "answers 0 on every row"),
    ],
)
def test_warns_of_data_that_does_not_suit_the_model(tmp_path, original, labels, warning):
    bench = Bench(tmp_path, original, labels)
    bench.baseline()
    assert len(bench.judge.warnings) == 1
    assert warning in bench.judge.warnings[0]


def test_memory_does_not_grow_with_the_outputs(tmp_path, monkeypatch):
    monkeypatch.setattr("featherweight.engine.core.parallel.usable_cores", lambda: 2)

    def model(rows):
        return {"image": np.ones((len(rows), 100, 100), np.float32)}

    bench = Bench(tmp_path, model, rows=1000)  # 40 MB of outputs
    tracemalloc.start()
    try:
        bench.baseline()
        assert bench.verdict(model).score == 200
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20e6


def test_an_evaluator_is_called_once_per_model():
    scores = iter([2.0, np.float32(2.5), 2.6, math.nan])
    judge = FunctionJudge(lambda path: next(scores), Budget(max_drop=0.5, relative=False, higher_is_better=False))
    judge.check(ORIGINAL)
    assert judge.baseline(ORIGINAL).limit == 2.5
    verdicts = [judge.judge(CANDIDATE) for _ in range(3)]
    assert [(v.score, v.within_budget, v.interval) for v in verdicts] == [
        (2.5, True, None),
        (2.6, False, None),
        (math.inf, False, None),
    ]


def test_an_evaluator_must_return_a_number():
    with pytest.raises(InputError, match="found None"):
        FunctionJudge(lambda path: None, Budget()).baseline(ORIGINAL)


def test_rank_agreement_is_the_correlation_of_ranks_with_the_original(tmp_path):
    original = VALUES[:, :1]
    bench = Bench(tmp_path, original, options=("rank_agreement", "1%", None))
    assert bench.baseline().limit == pytest.approx(0.99)
    assert bench.verdict(3 * original - 7).score == pytest.approx(1)
    noisy = original + 0.03 * VALUES[:, 1:2]
    ranks = [x.ravel().argsort().argsort() for x in (original, noisy)]
    verdict = bench.verdict(noisy)
    assert verdict.interval[0] < verdict.score == pytest.approx(np.corrcoef(*ranks)[0, 1], abs=1e-9)
    assert verdict.within_budget
    for ruined in (-original, 0 * original, np.nan * original):
        assert not bench.verdict(ruined).within_budget


def test_rank_agreement_holds_a_constant_original_to_its_value(tmp_path):
    bench = Bench(tmp_path, np.full((300, 1), 4.0), options=("rank_agreement", "1%", None))
    assert bench.baseline().score == 1
    assert not bench.verdict(VALUES[:, :1]).within_budget


def test_spearman_takes_a_model_that_gives_one_number_a_row(tmp_path):
    labels = VALUES[:, 0] + VALUES[:, 1]
    bench = Bench(tmp_path, VALUES[:, :1], labels, options=("spearman", "1%", None))
    ranks = [x.argsort().argsort() for x in (VALUES[:, 0], labels)]
    assert bench.baseline().score == pytest.approx(np.corrcoef(*ranks)[0, 1], abs=1e-9)
    assert not bench.verdict(VALUES[:, 2:3]).within_budget
    with pytest.raises(InputError, match="Expected pairs"):
        Bench(tmp_path, VALUES[:, :4].reshape(300, 2, 2), labels, options=("spearman", "1%", None)).baseline()


@pytest.mark.parametrize(("names", "warns"), [(["O", "B-PER", "I-PER"], True), (["NOUN", "VERB", "ADJ"], False)])
def test_agreement_on_tokens_warns_that_it_hides_entities(tmp_path, names, warns):
    bench = Bench(tmp_path, logits(LABELS.reshape(60, 5)), options=("agreement", "1%", None), class_names=names)
    bench.baseline()
    assert any("no entity" in warning for warning in bench.judge.warnings) == warns
