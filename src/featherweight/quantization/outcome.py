"""Decides what `fit` returns."""

from __future__ import annotations

from featherweight.engine.core.recipe import Recipe
from featherweight.engine.pipeline.result import Result
from featherweight.engine.report.schema import Report
from featherweight.engine.tuning.trial import Trial
from featherweight.model.onnx_model import ONNXModel, load_proto
from featherweight.quantization.log import Log


def wrap(result: Result, log: Log) -> ONNXModel | None:
    if not is_result(result.report, log):
        return None
    wrapper = ONNXModel(load_proto(result.artifact.path))
    wrapper.q_config, wrapper.report = result.plan.recipe.to_dict(), result.report
    return wrapper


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
        sentences.append(f"The closest trial scored {closest:.4g}, and the limit is {report.budget.limit:.4g}.")
    return " ".join(sentences)


def _attempts(report: Report) -> list[Trial]:
    """The trials in which something was quantized."""
    return [
        trial
        for trial in report.trials
        if any(choice.mode != "float" for choice in Recipe.from_dict(trial.recipe).layers.values())
    ]
