"""`quantization.fit` and `mix_precision.fit` for an ONNX model."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from featherweight.config.quantizing import QuantConfig
from featherweight.data.dataloaders.splitting import each_row_once
from featherweight.engine.backends.onnx.files import read_model, save_proto
from featherweight.engine.backends.onnx.forms import FORMS
from featherweight.engine.backends.onnx.model import OnnxModel
from featherweight.engine.core.files import Scratch, file_hash
from featherweight.engine.pipeline.loading import example_batch
from featherweight.engine.pipeline.source import open_source
from featherweight.model.onnx_model import ONNXModel, load_proto
from featherweight.quantization.crew import Crew, ranks_in
from featherweight.quantization.evaluation import Evaluator
from featherweight.quantization.log import Log
from featherweight.quantization.metric_run import run_metric
from featherweight.quantization.rows import choose_rows
from featherweight.quantization.rules import Rules
from featherweight.quantization.settings import space_for
from featherweight.quantization.strategies import HESSIAN_LOSS
from featherweight.quantization.tuner import Tuner
from featherweight.quantization.workspace import config_text


def fit_onnx(
    model: object, conf: QuantConfig, calib_dataloader: Iterable[Any] | None, evaluator: Evaluator, log: Log
) -> ONNXModel | None:
    if getattr(conf, "example_inputs", None) is not None:
        log.no_effect("example_inputs", "an ONNX model needs no tracing")
    if HESSIAN_LOSS in (conf.tuning_criterion.strategy_kwargs or {}):
        log.no_effect(HESSIAN_LOSS, "an ONNX model has no gradients, so the loss is the change of its outputs")
    rules, recipes = Rules(conf, log), getattr(conf, "recipes", {})
    space = space_for(conf, rules, log, calibrated=calib_dataloader is not None)
    standard_ops = conf.quant_format == "QDQ" or recipes.get("graph_optimization_level") == "ENABLE_BASIC"
    with closing(Scratch()) as scratch:
        source = open_source(model.source if isinstance(model, ONNXModel) else model, scratch.path, log)
        original = source.artifact.path
        team = ranks_in("fit", lambda: config_text(conf) + file_hash(original))
        crew = Crew(team, lambda path: read_model(path)[1].files)
        tuner = Tuner(conf, "onnxruntime", evaluator, load_proto, partial(run_metric, source, team=team), log, crew)

        def search() -> ONNXModel | None:
            with each_row_once(evaluator[1] if calib_dataloader is None else calib_dataloader, whole=True):
                rows = choose_rows(source, conf, calib_dataloader, evaluator[1], scratch.path, log)
            if forms := tuple(filter(recipes.get, FORMS)):
                example = example_batch(source, rows)
                source.native = OnnxModel.load(original, example, scratch.path, standard_ops=standard_ops, forms=forms)
            batch = source.signature.fixed_batch or 1
            result = tuner.run(source, rows, space, scratch, standard_ops=standard_ops, batch=batch)
            rules.log_unmatched()
            if result is None:
                return None
            wrapper = ONNXModel(load_proto(result.artifact.path))
            wrapper.q_config, wrapper.report = result.plan.recipe.to_dict(), result.report
            return wrapper

        def save(wrapper: ONNXModel) -> Path:
            return save_proto(wrapper.model, scratch.path / "result.onnx").path

        return crew.run(search, save, lambda path: ONNXModel(load_proto(path)), ("q_config", "report"))
