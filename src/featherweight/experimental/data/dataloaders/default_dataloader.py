"""The objects of `data.dataloaders.default_dataloader`, under their other name."""

from featherweight.data.dataloaders.default_dataloader import DefaultDataLoader

__all__ = ["DefaultDataLoader"]
