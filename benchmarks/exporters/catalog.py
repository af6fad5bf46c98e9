"""The models, as data."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Model:
    label: str
    exporter: str
    maker: str
    """`module:function` under `benchmarks.exporters.models`. It writes the model, then yields rows of inputs."""
    rows: tuple[int, int, int]
    """In `calib`, `tune` and `test`."""


MODELS = {
    "sklearn-mlp": Model("Scaler and MLP", "skl2onnx", "tabular:perceptron", (256, 1000, 1000)),
    "ocr-classifier": Model("RapidOCR's classifier", "Paddle2ONNX", "ocr:classifier", (128, 256, 256)),
    "ocr-detector": Model("RapidOCR's detector", "Paddle2ONNX", "ocr:detector", (16, 16, 16)),
    "piper": Model("Piper, `ljspeech-medium`", "torch 2.1", "speech:piper", (16, 16, 16)),
    # Whole clips of 16 chunks, so that no clip is in two splits.
    "silero-vad": Model("Silero VAD", "Silero's own", "speech:silero", (256, 256, 256)),
    "dinov2": Model("DINOv2-small", "torch, dynamo", "vision:dinov2", (32, 64, 64)),
    "whisper-encoder": Model("Whisper-tiny's encoder", "torch, TorchScript", "speech:whisper", (16, 16, 16)),
}
