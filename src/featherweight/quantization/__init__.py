"""`quantization.fit` of the 2.x API: it states its arguments as one job for the engine."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from typing import Any

from featherweight.config import PostTrainingQuantConfig, checks
from featherweight.engine.core.files import Scratch
from featherweight.engine.pipeline.job import Job, run_job
from featherweight.engine.pipeline.source import open_source
from featherweight.model import BaseModel, ONNXModel, is_module
from featherweight.model.onnx_model import load_proto
from featherweight.quantization.evaluation import choose_evaluation
from featherweight.quantization.log import Log
from featherweight.quantization.metric_run import run_metric
from featherweight.quantization.outcome import wrap
from featherweight.quantization.rows import choose_rows
from featherweight.quantization.rules import Rules
from featherweight.quantization.settings import check_settings, goal_for, space_for

__all__ = ["fit"]


def fit(
    model: object,
    conf: PostTrainingQuantConfig,
    calib_dataloader: Iterable[Any] | None = None,
    calib_func: Callable[[Any], object] | None = None,
    eval_func: Callable[[Any], Any] | None = None,
    eval_dataloader: Iterable[Any] | None = None,
    eval_metric: object = None,
    **kwargs: object,
) -> BaseModel | None:
    """The quantized model, or None if no trial met the goal. `model` itself is never changed.

    The goal is `conf.accuracy_criterion` on `eval_func(model)`, or else on `eval_metric` over `eval_dataloader`.
    With neither, the outputs must keep 20 dB SQNR on the calibration rows.
    """
    started, log = time.monotonic(), Log()
    checks.instance_of(PostTrainingQuantConfig)("conf", conf).recheck()
    check_settings(conf, log)
    for name in kwargs:
        log.no_effect(name, "fit has no such option")
    if is_module(model):
        from featherweight.quantization.pytorch import fit_module

        return fit_module(model, conf, calib_dataloader, calib_func, (eval_func, eval_dataloader, eval_metric), log)
    if conf.example_inputs is not None:
        log.no_effect("example_inputs", "an ONNX model needs no tracing")
    if calib_func is not None:
        raise checks.ArgumentError(
            "calib_func cannot calibrate an ONNX model, since a session of your own cannot be observed. "
            "Pass the rows as calib_dataloader instead."
        )
    rules = Rules(conf, log)
    space = space_for(conf, rules, log, calibrated=calib_dataloader is not None)

    with closing(Scratch()) as scratch:
        source = open_source(model.source if isinstance(model, ONNXModel) else model, scratch.path, log)
        evaluator = eval_func, eval_dataloader, eval_metric
        evaluate, budget = choose_evaluation(conf, *evaluator, load_proto, partial(run_metric, source), log)
        rows = choose_rows(source, conf, calib_dataloader, eval_dataloader, scratch.path, log)
        job = Job(
            source,
            rows,
            evaluate or rows,
            budget,
            scratch,
            goal_for(conf.tuning_criterion, log),
            space,
            standard_ops=conf.quant_format == "QDQ",
            calibration_rows=len(rows),
            batch=source.signature.fixed_batch or 1,
            progress=log,
            started=started,
        )
        result = run_job(job)
        rules.log_unmatched()
        return wrap(result, log)
