"""ONNX as a format, and ONNX Runtime as its runtime."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, when the runtime is imported
