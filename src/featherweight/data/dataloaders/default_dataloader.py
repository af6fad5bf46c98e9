"""The NumPy loader, under its name in 2.x."""

from featherweight.data.dataloaders.numpy_dataloader import NumPyDataLoader as DefaultDataLoader

__all__ = ["DefaultDataLoader"]
