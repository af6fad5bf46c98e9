"""Counts the convolutions that ONNX Runtime runs on integer kernels."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

import onnx

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime as ort

INTEGER = "QLinearConv", "ConvInteger"


def integer_convolutions(path: Path) -> str:
    """As "n of all", in the graph that the runtime has optimized."""
    with tempfile.TemporaryDirectory() as folder:
        options = ort.SessionOptions()
        options.log_severity_level = 3
        options.optimized_model_filepath = str(Path(folder) / "optimized.onnx")
        ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        nodes = onnx.load(options.optimized_model_filepath, load_external_data=False).graph.node
    kernels = [node.op_type for node in nodes if "Conv" in node.op_type]
    return f"{sum(kernel in INTEGER for kernel in kernels)} of {len(kernels)}"
