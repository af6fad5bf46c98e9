"""The PyTorch loader, under its other name."""

from featherweight.data.dataloaders.pytorch_dataloader import PyTorchDataLoader

__all__ = ["PyTorchDataLoader"]
