"""`quantization.fit` of the 2.x API: it states its arguments as one job for the engine."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from featherweight.config import PostTrainingQuantConfig, checks
from featherweight.model import BaseModel, is_module, is_mxnet
from featherweight.quantization.log import Log
from featherweight.quantization.onnx import fit_onnx
from featherweight.quantization.settings import check_settings, log_onnx_recipes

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
    log, evaluator = Log(), (eval_func, eval_dataloader, eval_metric)
    checks.instance_of(PostTrainingQuantConfig)("conf", conf).recheck()
    check_settings(conf, log)
    for name in kwargs:
        log.no_effect(name, "fit has no such option")
    if is_module(model):
        from featherweight.quantization.pytorch import fit_module

        log_onnx_recipes(conf, log)
        return fit_module(model, conf, calib_dataloader, calib_func, evaluator, log)
    if is_mxnet(model):
        from featherweight.quantization.mxnet import fit_mxnet

        log_onnx_recipes(conf, log)
        return fit_mxnet(model, conf, calib_dataloader, calib_func, evaluator, log)
    if calib_func is not None:
        raise checks.ArgumentError(
            "calib_func cannot calibrate an ONNX model, since a session of your own cannot be observed. "
            "Pass the rows as calib_dataloader instead."
        )
    return fit_onnx(model, conf, calib_dataloader, evaluator, log)
