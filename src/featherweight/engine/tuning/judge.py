"""Scores written models against the original."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from featherweight.engine.core.errors import InputError, RuntimeFailure
from featherweight.engine.core.executor import IN_PROCESS, Batches, Executor, Runnable
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.roles import Runtime
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.dataset import Batch, Dataset
from featherweight.engine.data.metrics import Evidence, Scorer, find_metric
from featherweight.engine.data.metrics.classification import F1, Agreement, TopK
from featherweight.engine.data.metrics.classifier import Classifier
from featherweight.engine.data.metrics.custom import call_function
from featherweight.engine.data.metrics.entities import EntityF1, names_entities
from featherweight.engine.data.metrics.fidelity import Mse
from featherweight.engine.data.output_spool import OutputSpool
from featherweight.engine.tuning.answers import Answered, Answerer, Sides, batches_of_sides
from featherweight.engine.tuning.budget import DEFAULT_DROP, Budget, relative_mse_error
from featherweight.engine.tuning.caution import Estimate
from featherweight.engine.tuning.changes import Changes, ClassNames, Comparer
from featherweight.engine.tuning.default_metric import suited_to_data, suited_to_outputs
from featherweight.engine.tuning.rank_tally import tally_for
from featherweight.engine.tuning.second_opinion import Run, SecondOpinion
from featherweight.engine.tuning.tallying import tallied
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
        executor: Executor = IN_PROCESS,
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
        self._runtime, self._executor, self._batch = runtime, executor, batch
        self._batches = batches_of_sides(self._dataset, batch)
        self._answer = Answerer(batch, raw=bool(self._metric.function))
        self._scratch = scratch
        self._progress = progress
        self._parts = parts or {}
        self._class_names, self._spare = class_names, spare
        self._original: _Original | None = None

    def check(self, original: Path) -> None:
        """Raises, from one batch, most of the errors that `baseline` would raise after a long run."""
        with _failures_as_bad_input():
            batch, outputs = self._first[0], self._answer(self._runtime.open(original, threads=1), self._first)
        if scorer := self._fit_first(batch, outputs):
            _require_finite(scorer.score(scorer.statistics(outputs, outputs, batch.labels, batch.size).sum(axis=0)))

    def baseline(self, original: Path) -> Baseline:
        results = self._outputs(original, "Scoring the original", self._executor)
        with _failures_as_bad_input(), closing(results):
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
        baseline = self.budget.baseline(score, len(self._dataset))
        self.warnings = list(changes.doubts())
        if self._metric.name == "spearman" and score < _WEAK_CORRELATION:
            self.warnings.append(
                f"The original correlates with the scores by only {score:.2f}, so the budget protects little. "
                "A higher score must mean a more similar pair."
            )
        if self._metric.name == "agreement" and names_entities(self._names):
            self.warnings.append(
                "Most tokens are no entity, so a far larger share of the entities may change than of the tokens. "
                "With tagged data, the budget is on entities."
            )
        self._original = _Original(original, spool, score, scorer, comparer)
        return baseline

    def judge(self, candidate: Path, among: int = 0, *, here: bool = False) -> Verdict:
        """Raises `RuntimeFailure` if the candidate cannot be run, or a user's metric cannot score it."""
        original, executor, other_cpus = self._original, IN_PROCESS if here else self._executor, set[str]()
        assert original, "baseline() comes first"
        changes, answers = Changes(self._dataset.describe, self._class_names), []

        def compared(results: Iterable[Answered]) -> Iterator[tuple[Answered, Arrays]]:
            for found, reference in zip(results, original.outputs, strict=True):
                changes.add(comparison := original.comparer.compare(found.outputs, reference, found.labels, found.size))
                answers.append(comparison.after[:, :1])
                yield found, reference

        with closing(self._outputs(candidate, "Scoring a candidate", executor, other_cpus)) as results:
            if original.scorer:
                limits = self.budget, original.score, len(self._dataset), self._metric.span
                verdict = tallied(compared(results), original.scorer, *limits)
            else:
                try:
                    score = self._call_function(found.outputs for found, _ in compared(results))
                except InputError as error:  # It did score the original, so the fault is this candidate's.
                    raise RuntimeFailure(str(error)) from error
                verdict = Verdict(score, self.budget.allows(score, original.score), len(self._dataset))
        if among and verdict.interval is not None:
            if self._second_opinion:
                run = self._runner(candidate, executor, other_cpus)
                estimate = self._second_opinion.estimate(np.concatenate(answers)[:, 0], run)
            else:
                low, high = verdict.interval
                estimate = Estimate(self._sign * (original.score - verdict.score), (high - low) / _ERRORS_IN_INTERVAL)
            expected = original.score - self._sign * estimate.cautious(among)
            is_within = verdict.within_budget and self.budget.allows(expected, original.score)
            verdict = replace(verdict, expected=expected, within_budget=is_within)
        return replace(verdict, classes=changes.classes(), changed_rows=changes.rows(), other_cpus=sorted(other_cpus))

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
        run = self._runner(original.path, self._executor)
        return SecondOpinion(classifier, original.outputs, labels, self._spare, run)

    def _runner(self, model: Path, executor: Executor, other_cpus: set[str] | None = None) -> Run:
        runnable = Runnable(self._runtime, model)
        return lambda batches: executor.answers(runnable, Batches.of(batches), other_cpus=other_cpus, few=True)

    def _outputs(
        self, model: Path, description: str, executor: Executor, other_cpus: set[str] | None = None
    ) -> Generator[Answered, None, None]:
        """The session lives only until this generator is closed."""
        with self._progress.task(description, len(self._dataset)) as advance:
            results = executor.answers(Runnable(self._runtime, model), self._batches, self._answer, advance, other_cpus)
            with closing(results):
                for (labels, size), outputs in zip(self._labels(), results, strict=True):
                    advance(size)
                    yield Answered(outputs, labels, size)

    def _checked(self, results: Iterable[Answered]) -> Iterator[Arrays]:
        for number, (outputs, _, _) in enumerate(results):
            if number == 0:
                self._fit_first(self._first[0], outputs)
            yield outputs

    @cached_property
    def _first(self) -> Sides:
        return next(iter(self._batches.read()))

    def _labels(self) -> Iterator[tuple[np.ndarray | None, int]]:
        """Each batch's labels and size, without reading its inputs again."""
        labels, rows = self._dataset.labels, len(self._dataset)
        for start in range(0, rows, self._batch):
            yield None if labels is None else labels[start : start + self._batch], min(self._batch, rows - start)

    def _evidence(self, batches: Iterable[Arrays]) -> Evidence:
        return Evidence(batches, min(self._batch, len(self._dataset)), self._dataset.labels, self._parts, self._names)

    def _fit_first(self, batch: Batch, outputs: Arrays) -> Scorer | None:
        budget = suited_to_outputs(self.budget, batch.inputs, outputs, batch.size, has_pairs=self._dataset.has_pairs)
        if budget is not self.budget:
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
