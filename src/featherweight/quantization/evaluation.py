"""Turns a user's evaluator into a function that scores a written model."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from featherweight.config import AccuracyCriterion, checks
from featherweight.config.quantizing import QuantConfig
from featherweight.engine.core.errors import InputError
from featherweight.engine.data.readers.items import to_numpy
from featherweight.engine.tuning.budget import DEFAULT_FLOORS, Budget
from featherweight.metric import BaseMetric
from featherweight.metric.built_in import BuiltIn
from featherweight.metric.catalog import as_metric
from featherweight.quantization.crew import Crew
from featherweight.quantization.log import Log
from featherweight.quantization.rows import check_loader
from featherweight.quantization.workspace import Workspace

Evaluator = tuple[Callable[[Any], Any] | None, Iterable[Any] | None, object]
"""The function, the dataloader and the metric."""


def choose_evaluation(
    conf: QuantConfig,
    evaluator: Evaluator,
    load: Callable[[Path], object],
    run_metric: Callable[[BaseMetric, Iterable[Any], Path], Any],
    workspace: Workspace,
    log: Log,
    crew: Crew,
) -> tuple[Scores | None, Budget]:
    """Without an evaluator there is no function, and the budget is one that the engine measures itself."""
    (function, loader, given_metric), goal = evaluator, conf.accuracy_criterion
    budget = Budget("score", goal.tolerable_loss, goal.criterion == "relative", higher_is_better=goal.higher_is_better)
    if function is not None:
        if not callable(function):
            raise checks.expected("eval_func", "a function of the model", function)
        if given_metric is not None:
            log.no_effect("eval_metric", "eval_func outranks it")
        return Scores(crew.shared(lambda path: function(load(path))), budget, workspace, log), budget
    if (loader is None) != (given_metric is None):
        raise checks.ArgumentError("Expected eval_dataloader and eval_metric together, found only one of them.")
    if loader is None:
        if vars(goal) != vars(AccuracyCriterion()):
            log.no_effect("accuracy_criterion", "there is no eval_func or eval_metric for it to limit")
        return None, Budget("sqnr", min_score=DEFAULT_FLOORS["sqnr"])
    if isinstance(check_loader(loader, "eval_dataloader"), Iterator) and not hasattr(loader, "batch_size"):
        raise checks.ArgumentError("eval_dataloader is read once per trial, and a generator cannot be. Pass a list.")
    metric = as_metric(given_metric)
    if isinstance(metric, BuiltIn):
        _check_goal(metric, budget, log)
    return Scores(crew.shared(partial(run_metric, metric, loader)), budget, workspace, log), budget


def _check_goal(metric: BuiltIn, budget: Budget, log: Log) -> None:
    name = type(metric).__name__
    if metric.higher_is_better != budget.higher_is_better:
        log.warn(
            f"The goal takes a worse {name} for a better one. "
            f"Pass AccuracyCriterion(higher_is_better={metric.higher_is_better})."
        )
    elif budget.relative and not metric.compare_label:
        raise checks.ArgumentError(
            f"With compare_label=False the float model's {name} is 0, so no trial can meet a relative goal. "
            "Pass AccuracyCriterion(criterion='absolute') with the largest error allowed as tolerable_loss."
        )


class Scores:
    """The engine follows one score: the first of a list. The others must each meet the goal as well."""

    def __init__(self, evaluate: Callable[[Path], Any], budget: Budget, workspace: Workspace, log: Log) -> None:
        self._evaluate, self._budget, self._workspace, self._log = evaluate, budget, workspace, log
        self._baseline: list[float] | None = None
        self._known: dict[Path, float] = {}

    def __call__(self, model: Path, *, afresh: bool = False) -> float:
        """Each model is evaluated once, since users count the calls. Unless `afresh`, a resumed run's count too."""
        if model not in self._known:
            earlier = None if afresh else self._workspace.earlier_scores(model)
            self._known[model] = self._score(model, earlier or self._evaluate(model))
        return self._known[model]

    def _score(self, model: Path, value: Any) -> float:
        array = to_numpy(value, "the evaluator's result")
        scores = array.astype(np.float64).ravel().tolist() if array.dtype.kind in "fiub" and array.ndim < 2 else []
        if self._baseline is None and all(map(math.isfinite, scores)):
            self._baseline = scores
        if not self._baseline or len(scores) != len(self._baseline):
            raise InputError(
                f"Expected the evaluator to return a finite number, or equally many each time, found {value!r:.80}."
            )
        self._workspace.note_scores(model, scores)
        if all(map(self._budget.allows, scores[1:], self._baseline[1:])):
            return scores[0]
        self._log.note(f"The scores {scores} miss the goal; the float model's are {self._baseline}.")
        return math.nan
