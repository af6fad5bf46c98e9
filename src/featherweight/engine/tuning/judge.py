"""Scores written models against the original."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from featherweight.engine.core.errors import InputError, RuntimeFailure
from featherweight.engine.core.parallel import ordered_map
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.roles import Runtime, Session
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.dataset import Batch, Dataset
from featherweight.engine.data.embeddings import embedding
from featherweight.engine.data.metrics import Evidence, Scorer, find_metric
from featherweight.engine.data.metrics.classification import F1, Agreement, TopK
from featherweight.engine.data.metrics.classifier import Classifier
from featherweight.engine.data.metrics.custom import as_number, call_function
from featherweight.engine.data.metrics.entities import EntityF1
from featherweight.engine.data.metrics.fidelity import Mse
from featherweight.engine.data.output_spool import OutputSpool
from featherweight.engine.data.padding import as_long_as_labels, blank_padding
from featherweight.engine.tuning.budget import DEFAULT_DROP, Budget, relative_mse_error
from featherweight.engine.tuning.caution import Estimate
from featherweight.engine.tuning.changes import Changes, ClassNames, Comparer
from featherweight.engine.tuning.default_metric import suited_to_data, suited_to_outputs
from featherweight.engine.tuning.early_stop import EarlyStop
from featherweight.engine.tuning.rank_tally import tally_for
from featherweight.engine.tuning.second_opinion import Run, SecondOpinion
from featherweight.engine.tuning.verdict import Baseline, Verdict

_ERRORS_IN_INTERVAL = 3.92
_WEAK_CORRELATION = 0.2


@dataclass(frozen=True)
class _Original:
    path: Path
    outputs: OutputSpool
    score: float
    scorer: Scorer | None
    """None if the metric is a user's function."""
    comparer: Comparer


class PairedJudge:
    """Runs the original once, then compares each candidate with it row by row."""

    def __init__(
        self,
        runtime: Runtime,
        dataset: Dataset,
        budget: Budget,
        *,
        batch: int,
        scratch: Path,
        progress: Progress,
        parts: Mapping[str, np.ndarray] | None = None,
        class_names: ClassNames | None = None,
        spare: Sequence[Arrays] = (),
    ) -> None:
        """`spare` has unlabelled batches that no method has seen."""
        if not len(dataset):
            raise InputError("Expected rows to score the model on, found none. Give more data, or --eval-data.")
        self._names = class_names if isinstance(class_names, Sequence) else None
        self.budget = suited_to_data(budget, dataset, self._names)
        self.warnings: list[str] = []
        self._metric = find_metric(self.budget.metric)
        if self._metric.name != "spearman" and not self._metric.function:
            dataset = dataset.unpaired()
        # A user's function sees every row at once, and may rely on their order.
        self._dataset = dataset if self._metric.function else dataset.shuffled()
        self._runtime = runtime
        self._batch = batch
        self._scratch = scratch
        self._progress = progress
        self._parts = parts or {}
        self._class_names, self._spare = class_names, spare
        self._original: _Original | None = None

    def check(self, original: Path) -> None:
        """Raises, from one batch, most of the errors that `baseline` would raise after a long run."""
        with _failures_as_bad_input():
            batch, outputs = self._answer(self._runtime.open(original, threads=1), next(self._batches()))
        if scorer := self._fit_first(batch, outputs):
            _require_finite(scorer.score(scorer.statistics(outputs, outputs, batch.labels, batch.size).sum(axis=0)))

    def baseline(self, original: Path) -> Baseline:
        with _failures_as_bad_input(), closing(self._outputs(original, "Scoring the original")) as results:
            spool = OutputSpool(self._scratch, self._checked(results))
        # Fitted again, since only all the outputs tell a column of logits from one of probabilities.
        evidence = self._evidence(spool)
        scorer = self._fit(evidence)
        comparer = Comparer(evidence, classifies=isinstance(scorer, TopK | F1 | EntityF1 | Agreement))
        changes = Changes(self._dataset.describe, self._class_names)
        totals, tally = np.zeros(()), scorer and tally_for(scorer)
        for outputs, (labels, size) in zip(spool, self._labels(), strict=True):
            changes.add(comparer.compare(outputs, outputs, labels, size))
            if tally:
                lines = tally.scorer.statistics(outputs, outputs, labels, size)
                tally.add(lines, lines)
                totals = totals + lines.sum(axis=0)
        score = _require_finite(tally.score) if tally else self._call_function(spool)
        if isinstance(scorer, Mse) and not scorer.against_labels and self.budget.guessed:
            self.budget = replace(self.budget, min_score=DEFAULT_DROP * scorer.mean_square(totals), guessed=False)
        baseline = _baseline(self.budget, score, len(self._dataset))
        self.warnings = list(changes.doubts())
        if self._metric.name == "spearman" and score < _WEAK_CORRELATION:
            self.warnings.append(
                f"The original's cosines correlate with the scores by only {score:.2f}, so the budget protects little. "
                "A higher score must mean a more similar pair."
            )
        self._original = _Original(original, spool, score, scorer, comparer)
        return baseline

    def judge(self, candidate: Path, among: int = 0) -> Verdict:
        """Raises `RuntimeFailure` if the candidate cannot be run, or a user's metric cannot score it."""
        original = self._original
        assert original, "baseline() comes first"
        changes, answers = Changes(self._dataset.describe, self._class_names), []

        def compared(results: Iterable[tuple[Batch, Arrays]]) -> Iterator[tuple[Batch, Arrays, Arrays]]:
            for (batch, outputs), reference in zip(results, original.outputs, strict=True):
                changes.add(comparison := original.comparer.compare(outputs, reference, batch.labels, batch.size))
                answers.append(comparison.after[:, :1])
                yield batch, outputs, reference

        with closing(self._outputs(candidate, "Scoring a candidate")) as results:
            if original.scorer:
                verdict = self._tallied(compared(results), original.scorer, original.score)
            else:
                try:
                    score = self._call_function(outputs for _, outputs, _ in compared(results))
                except InputError as error:  # It did score the original, so the fault is this candidate's.
                    raise RuntimeFailure(str(error)) from error
                verdict = Verdict(score, self.budget.allows(score, original.score), len(self._dataset))
        verdict = replace(verdict, classes=changes.classes(), changed_rows=changes.rows())
        if not among or verdict.interval is None:
            return verdict
        if self._second_opinion:
            estimate = self._second_opinion.estimate(np.concatenate(answers)[:, 0], self._runner(candidate))
        else:
            low, high = verdict.interval
            estimate = Estimate(self._sign * (original.score - verdict.score), (high - low) / _ERRORS_IN_INTERVAL)
        expected = original.score - self._sign * estimate.cautious(among)
        is_within = verdict.within_budget and self.budget.allows(expected, original.score)
        return replace(verdict, expected=expected, within_budget=is_within)

    @property
    def _sign(self) -> int:
        return 1 if self.budget.higher_is_better else -1

    @cached_property
    def _second_opinion(self) -> SecondOpinion | None:
        """For the accuracy of a classifier that gives one row of scores per input."""
        original, labels = self._original, self._dataset.labels
        if original is None or labels is None or self._metric.name not in ("accuracy", "top1"):
            return None
        evidence = self._evidence(original.outputs)
        classifier = Classifier(evidence)
        if not classifier.has_scores or classifier.scores(evidence.first, evidence.first).shape[1] != 1:
            return None
        return SecondOpinion(classifier, original.outputs, labels, self._spare, self._runner(original.path))

    def _runner(self, model: Path) -> Run:
        return lambda batches: ordered_map(self._runtime.open(model, threads=1).run, batches)

    def _tallied(self, results: Iterable[tuple[Batch, Arrays, Arrays]], scorer: Scorer, original: float) -> Verdict:
        tally = tally_for(scorer)
        stop = EarlyStop(self.budget, original, len(self._dataset))
        least, most = self._metric.span
        for batch, outputs, reference in results:
            tally.add(*(scorer.statistics(x, reference, batch.labels, batch.size) for x in (reference, outputs)))
            if stop.is_hopeless(tally):
                estimate = float(np.clip(original + tally.difference, least, most))
                return Verdict(estimate, False, tally.rows, stopped_early=True)
        score = tally.score
        if not math.isfinite(score):
            return Verdict(score, False, tally.rows)
        spread = tally.spread(0.025)
        interval = float(max(score - spread.below, least)), float(min(score + spread.above, most))
        straddles = self.budget.allows(interval[0], original) != self.budget.allows(interval[1], original)
        needed = spread.rows_needed(tally.rows, score, self.budget.limit(original)) if straddles else None
        return Verdict(score, self.budget.allows(score, original), tally.rows, interval, rows_needed=needed)

    def _outputs(self, model: Path, description: str) -> Generator[tuple[Batch, Arrays], None, None]:
        """The session lives only until this generator is closed."""
        with self._progress.task(description, len(self._dataset)) as advance:
            session = self._runtime.open(model, threads=1)
            results = ordered_map(partial(self._answer, session), self._batches())
            with closing(results):
                for batch, outputs in results:
                    advance(batch.size)
                    yield batch, outputs

    def _batches(self) -> Iterator[tuple[Batch, ...]]:
        """One at a time, or those of the first and the second sides of pairs."""
        sides = [self._dataset, self._dataset.unpaired()[1::2]] if self._dataset.has_pairs else [self._dataset]
        return zip(*(side.batches(self._batch) for side in sides), strict=True)

    def _answer(self, session: Session, sides: tuple[Batch, ...]) -> tuple[Batch, Arrays]:
        """The outputs as metrics read them. For pairs, there is one: the embeddings, as [pair, side, channel]."""
        batch = sides[0]
        if len(sides) > 1:
            names, vectors = zip(*(embedding(self._run(session, x), x.inputs) for x in sides), strict=True)
            return batch, {names[0]: np.stack(vectors, axis=1)}
        outputs = self._run(session, batch)
        if self._metric.function:
            return batch, outputs
        return batch, as_long_as_labels(blank_padding(outputs, batch.inputs), batch.inputs, batch.labels)

    def _run(self, session: Session, batch: Batch) -> Arrays:
        try:
            return {name: np.asarray(value) for name, value in session.run(batch.inputs).items()}
        except RuntimeFailure:
            if batch.size == self._batch:
                raise
        # A model with a fixed batch size refuses the short last batch: fill it up, and drop the extra outputs.
        rows = np.arange(self._batch) % batch.size
        inputs = {name: x[rows] if x.shape[:1] == (batch.size,) else x for name, x in batch.inputs.items()}
        outputs = self._run(session, Batch(inputs, None, self._batch))
        return {name: x[: batch.size] if x.shape[:1] == (self._batch,) else x for name, x in outputs.items()}

    def _checked(self, results: Iterable[tuple[Batch, Arrays]]) -> Iterator[Arrays]:
        for number, (batch, outputs) in enumerate(results):
            if number == 0:
                self._fit_first(batch, outputs)
            yield outputs

    def _labels(self) -> Iterator[tuple[np.ndarray | None, int]]:
        """Each batch's labels and size, without reading its inputs again."""
        labels, rows = self._dataset.labels, len(self._dataset)
        for start in range(0, rows, self._batch):
            yield None if labels is None else labels[start : start + self._batch], min(self._batch, rows - start)

    def _evidence(self, batches: Iterable[Arrays]) -> Evidence:
        return Evidence(batches, min(self._batch, len(self._dataset)), self._dataset.labels, self._parts, self._names)

    def _fit_first(self, batch: Batch, outputs: Arrays) -> Scorer | None:
        if (budget := suited_to_outputs(self.budget, batch.inputs, outputs, batch.size)) is not self.budget:
            self.budget, self._metric = budget, find_metric(budget.metric)
        return self._fit(self._evidence([outputs]))

    def _fit(self, evidence: Evidence) -> Scorer | None:
        """Checks that the metric and the budget suit the outputs and every label."""
        if self._metric.scorer is None:
            return None
        budget = self.budget
        scorer = self._metric.scorer(evidence)
        in_percent = budget.relative and budget.min_score is None and not budget.guessed
        if isinstance(scorer, Mse) and not scorer.against_labels and in_percent:
            raise relative_mse_error("the labels do not have the first output's shape")
        return scorer

    def _call_function(self, batches: Iterable[Arrays]) -> float:
        assert self._metric.function
        return call_function(self._metric.function, self._metric.name, batches, self._dataset.labels)


class FunctionJudge:
    """Believes a user's evaluator, which is called once per model. What it raises reaches the user unchanged."""

    def __init__(self, score: Callable[[Path], float], budget: Budget) -> None:
        self.budget = budget
        self.warnings: list[str] = []
        self._score = score
        self._original_score: float | None = None

    def check(self, original: Path) -> None:
        """Does nothing: evaluators may count their calls, and the first must be the baseline."""

    def baseline(self, original: Path) -> Baseline:
        value = self._score(original)
        self._original_score = as_number(value)
        if not math.isfinite(self._original_score):
            raise InputError(f"Expected the evaluator to return one finite number, found {value!r:.80}.")
        return _baseline(self.budget, self._original_score, 0)

    def judge(self, candidate: Path, among: int = 0) -> Verdict:
        assert self._original_score is not None, "baseline() comes first"
        score = as_number(self._score(candidate))
        if math.isnan(score):
            return Verdict(-math.inf if self.budget.higher_is_better else math.inf, False)
        return Verdict(score, self.budget.allows(score, self._original_score))


def _baseline(budget: Budget, score: float, rows: int) -> Baseline:
    if budget.min_score is not None and not budget.allows(score, score):
        raise InputError(
            f"Expected {budget.description}, but the original itself scores {score:.4g}. "
            "Choose a --min-score that it meets, or use --max-drop."
        )
    return Baseline(budget.name, budget.higher_is_better, score, budget.limit(score), budget.description, rows)


def _require_finite(score: np.ndarray | float) -> float:
    if not np.isfinite(score):
        raise InputError(
            "Expected numbers from the original model, found NaN or infinity in its outputs. "
            "Check the data for NaN, and its scaling."
        )
    return float(score)


@contextmanager
def _failures_as_bad_input() -> Iterator[None]:
    try:
        yield
    except RuntimeFailure as error:
        raise InputError(f"The original model does not run on this data: {error}") from error
