"""The NumPy loader, under its names for ONNX Runtime."""

from featherweight.data.dataloaders.default_dataloader import DefaultDataLoader

__all__ = ["DefaultDataLoader", "ONNXRTDataLoader"]

ONNXRTDataLoader = DefaultDataLoader
