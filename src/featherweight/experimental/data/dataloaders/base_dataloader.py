"""The objects of `data.dataloaders.base_dataloader`, under their other name."""

from featherweight.data.dataloaders.base_dataloader import BaseDataLoader

__all__ = ["BaseDataLoader"]
