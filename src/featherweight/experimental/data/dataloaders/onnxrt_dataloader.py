"""The objects of `data.dataloaders.onnxrt_dataloader`, under their other name."""

from featherweight.data.dataloaders.onnxrt_dataloader import DefaultDataLoader, ONNXRTDataLoader

__all__ = ["DefaultDataLoader", "ONNXRTDataLoader"]
