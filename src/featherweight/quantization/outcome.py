"""Decides what `fit` returns."""

from __future__ import annotations

from collections import Counter

from featherweight.engine.core.recipe import Recipe
from featherweight.engine.report.schema import Report
from featherweight.engine.tuning.trial import Trial
from featherweight.quantization.log import Log


def is_result(report: Report, log: Log) -> bool:
    """Whether `fit` has a model to return. The log says why if that is none, or the float one."""
    if report.compressed:
        for note in report.notes:
            log.warn(note)
    elif not _attempts(report) and not report.stopped:
        log.warn(
            "fit returns the float model: it has no layer that can be quantized, and that the config allows to be."
        )
    else:
        log.warn(f"fit returns None: no quantized model met the goal, {report.budget.description}. {_closest(report)}")
        return False
    return True


def _closest(report: Report) -> str:
    attempts = _attempts(report)
    sentences = [f"The search ended early, because {report.stopped}."] if report.stopped else []
    sentences += [trial.error for trial in attempts if trial.error][:1]
    if scores := [trial.score for trial in attempts if trial.score is not None]:
        closest = max(scores) if report.budget.higher_is_better else min(scores)
        trial = next(trial for trial in attempts if trial.score == closest)
        sentences.append(f"The closest trial scored {closest:.4g}, and the limit is {report.budget.limit:.4g}.")
        sentences.append(f"It had {_modes(trial)}.")
    more = "a larger max_trials or timeout, " if report.stopped else ""
    return " ".join([*sentences, f"Try {more}a larger tolerable_loss, more calibration rows, or training."])


def _modes(trial: Trial) -> str:
    counts = Counter(choice.mode for choice in Recipe.from_dict(trial.recipe).layers.values())
    return ", ".join(f"{count} {mode.replace('_', '-')}" for mode, count in counts.most_common()) + " layers"


def _attempts(report: Report) -> list[Trial]:
    """The trials in which something was quantized."""
    return [trial for trial in report.trials if Recipe.from_dict(trial.recipe).changes_layers]
