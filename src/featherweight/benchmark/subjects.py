"""Picks the subject of a benchmark by the model's framework."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from featherweight.benchmark.onnx import OnnxSubject
from featherweight.benchmark.workload import Subject
from featherweight.engine.pipeline.source import open_source
from featherweight.model import BaseModel, ONNXModel, is_module, is_mxnet
from featherweight.quantization.log import Log


def open_subject(model: Any, scratch: Path, log: Log) -> Subject:
    if is_module(model):
        from featherweight.benchmark.pytorch import TorchSubject

        return TorchSubject(model.model if isinstance(model, BaseModel) else model)
    if is_mxnet(model):
        from featherweight.benchmark.mxnet import MxnetSubject

        return MxnetSubject(model)
    source = open_source(model.source if isinstance(model, ONNXModel) else model, scratch, log)
    return OnnxSubject(source.artifact.path.absolute(), source.signature)
