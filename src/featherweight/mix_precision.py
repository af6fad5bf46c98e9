"""`mix_precision.fit` of the 2.x API: the same search, with bf16 or fp16 in the place of integers."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any

from featherweight.config import MixedPrecisionConfig, checks
from featherweight.model import BaseModel, is_module, is_mxnet
from featherweight.quantization.log import Log
from featherweight.quantization.onnx import fit_onnx
from featherweight.quantization.settings import check_settings, half_modes

__all__ = ["fit"]

# 2.x could not write these types for ONNX without naming a provider that has kernels for them.
_PROVIDERS = "onnxrt_cuda_ep", "onnxrt_dnnl_ep", "onnxrt_dml_ep"


def fit(
    model: object,
    conf: MixedPrecisionConfig,
    eval_func: Callable[[Any], Any] | None = None,
    eval_dataloader: Iterable[Any] | None = None,
    eval_metric: object = None,
    **kwargs: object,
) -> BaseModel | None:
    """A copy with its layers in half precision, but for those that the goal needs in fp32; None if that is all.

    Its inputs and outputs keep their types. The evaluator and the goal are as in `quantization.fit`.
    """
    log, evaluator = Log(), (eval_func, eval_dataloader, eval_metric)
    checks.instance_of(MixedPrecisionConfig)("conf", conf).recheck()
    if is_mxnet(model):
        raise checks.ArgumentError("MXNet 1.9 has no half-precision kernels for CPUs. Use quantization.fit, for int8.")
    if conf.backend in _PROVIDERS or (conf.device, conf.backend) == ("gpu", "default"):
        log.warn("The model is the same for every device and provider, and is verified on the CPU.")
        conf = copy.copy(conf)
        conf.device, conf.backend = "cpu", "default"
    check_settings(conf, log)
    for name in kwargs:
        log.no_effect(name, "fit has no such option")
    if not half_modes(conf):
        raise checks.ArgumentError(f"excluded_precisions leaves none of precisions={conf.precisions}. Change either.")
    if is_module(model):
        from featherweight.quantization.pytorch import fit_module

        result: BaseModel | None = fit_module(model, conf, None, None, evaluator, log)
    else:
        result = fit_onnx(model, conf, None, evaluator, log)
    if result and result.report and result.report.speedup < 1:
        log.warn(f"On this CPU the result is smaller but no faster: {result.report.speedup:.2f}× the speed of fp32.")
    return result
