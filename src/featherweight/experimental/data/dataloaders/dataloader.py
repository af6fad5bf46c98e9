"""The objects of `data.dataloaders.dataloader`, under their other name."""

from featherweight.data.dataloaders.dataloader import DATALOADERS, DataLoader

__all__ = ["DATALOADERS", "DataLoader"]
