"""`quantization.fit` for an MXNet model."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from featherweight.config import PostTrainingQuantConfig, checks
from featherweight.config.post_training import DYNAMIC, WEIGHT_ONLY
from featherweight.engine.backends.mxnet.library import mx
from featherweight.engine.backends.mxnet.model import ALL_MODES, FAST_MODES, kernel_target
from featherweight.engine.backends.mxnet.native import is_block
from featherweight.engine.backends.mxnet.network import Network
from featherweight.engine.backends.mxnet.recovery import q_config_of
from featherweight.engine.backends.mxnet.runtime import thread_count
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.files import Scratch
from featherweight.engine.core.graph import Graph
from featherweight.engine.core.scheme import WEIGHTS
from featherweight.engine.data.fitting import listing
from featherweight.engine.pipeline.mxnet_source import MXNetSource
from featherweight.engine.tuning.space import LayerRule
from featherweight.metric import BaseMetric
from featherweight.model.mxnet_model import MXNetModel
from featherweight.quantization.evaluation import Evaluator
from featherweight.quantization.log import Log
from featherweight.quantization.mxnet_evaluation import read_rows, run_metric, with_our_methods
from featherweight.quantization.rows import sampling_size
from featherweight.quantization.rules import Rules
from featherweight.quantization.settings import space_for
from featherweight.quantization.strategies import HESSIAN_LOSS
from featherweight.quantization.tuner import Tuner

_ROWS_OF_A_FUNCTION = 512


def fit_mxnet(
    model: object,
    conf: PostTrainingQuantConfig,
    calib_dataloader: Iterable[Any] | None,
    calib_func: Callable[[Any], object] | None,
    evaluator: Evaluator,
    log: Log,
) -> MXNetModel | None:
    wrapper, (function, eval_loader, metric) = MXNetModel(model), evaluator
    _check_settings(conf, log)
    rules = Rules(conf, log)
    space = space_for(conf, rules, log, calibrated=calib_dataloader is not None or calib_func is not None)
    space = replace(space, rules=_with_int8_weights(space.rules, log))

    def score(metric: BaseMetric, loader: Iterable[Any], path: Path) -> Any:
        return run_metric(opened.network, metric, loader, Network.read(path))

    evaluator = function, eval_loader, with_our_methods(metric)
    tuner = Tuner(conf, "mxnet", evaluator, lambda path: wrapper.restored(path).model, score, log)
    size, name, loader = sampling_size(conf, log), "calib_dataloader", calib_dataloader
    if calib_func is not None:
        loader = _calls_made(calib_func, wrapper.model, size := max(size, _ROWS_OF_A_FUNCTION))
    elif loader is None:
        name, loader = "eval_dataloader", eval_loader
    if loader is None:
        raise checks.ArgumentError("An MXNet model does not declare its inputs' shapes. Pass a calib_dataloader.")
    opened = MXNetSource(wrapper.model, loader)

    target = kernel_target(portable=conf.reduce_range is not False)
    # Stored integers only make the file smaller, so a search that measures neither time nor size is not offered them.
    modes = ALL_MODES if conf.approach == WEIGHT_ONLY or tuner.goal.kind != "integers" else FAST_MODES
    with closing(Scratch()) as scratch:
        rows = read_rows(opened, size, name, scratch.path)
        native = opened.format(rows, scratch.path, target.limit_pairs, modes)
        _check_names(conf, native.graph)
        job = {"target": target, "batch": native.signature.fixed_batch or 1, "threads": thread_count()}
        result = tuner.run(opened.tunable(native), rows, space, scratch, **job)
        rules.log_unmatched()
        if result is None:
            return None
        quantized = wrapper.restored(result.artifact.path)
        quantized.q_config, quantized.report = q_config_of(native, result.plan, result.store), result.report
        quantized.calib_cache = dict(quantized.q_config["th_dict"])
        return quantized


def _check_settings(conf: PostTrainingQuantConfig, log: Log) -> None:
    if conf.approach == DYNAMIC:
        raise checks.ArgumentError(
            "MXNet has no dynamic quantization: its kernels keep the ranges of the first batch. Use approach='static'."
        )
    if conf.example_inputs is not None:
        log.no_effect("example_inputs", "an MXNet model is traced without data")
    if conf.quant_format == "QDQ":
        log.no_effect("quant_format='QDQ'", "the result is made of MXNet's own integer operators")
    if HESSIAN_LOSS in (conf.tuning_criterion.strategy_kwargs or {}):
        log.no_effect(HESSIAN_LOSS, "for an MXNet model, the loss is the change of its outputs")


def _with_int8_weights(rules: Iterable[LayerRule], log: Log) -> tuple[LayerRule, ...]:
    """The kernels round weights in one way, so `reduce_range` is met by the activations."""
    kept = []
    for rule in rules:
        if rule.source != "reduce_range":
            if (scheme := rule.settings.get("weights", WEIGHTS)) != replace(WEIGHTS, bits=scheme.bits):
                log.no_effect(f"The weight scheme in {rule.source}", "MXNet's weights are symmetric int8, per channel")
            kept.append(replace(rule, settings={**rule.settings, "weights": WEIGHTS}))
    return tuple(kept)


def _check_names(conf: PostTrainingQuantConfig, graph: Graph) -> None:
    names = [name for layer in graph.layers.values() for name in (layer.name, *layer.source_names)]
    for expression in conf.op_name_dict or {}:
        if not any(re.fullmatch(expression, name) for name in names):
            raise InputError(f"op_name_dict[{expression!r}] matches no layer. The layers are {listing(graph.layers)}.")


def _calls_made(function: Callable[[Any], object], model: Any, rows: int) -> list[tuple[list[Any], None]]:
    """The inputs of the first calls that it makes, as a loader's items."""
    if not callable(function):
        raise checks.expected("calib_func", "a function of the model", function)
    if not is_block(model):
        raise checks.ArgumentError(
            "calib_func cannot calibrate a symbol, since a module of your own cannot be observed. "
            "Pass the rows as calib_dataloader instead."
        )
    calls: list[tuple[list[Any], None]] = []

    def record(block: Any, arguments: Any) -> None:
        inputs = [x for x in mx.gluon.block._flatten(arguments, "input")[0] if isinstance(x, mx.nd.NDArray)]
        if inputs and sum(len(call[0][0]) for call in calls) < rows:
            calls.append(([array.asnumpy() for array in inputs], None))

    with model.register_forward_pre_hook(record):
        function(model)
    if not calls:
        raise InputError("calib_func never called the model that it was given. It must run model(inputs).")
    return calls
