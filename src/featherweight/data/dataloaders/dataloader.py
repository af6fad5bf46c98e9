"""The loaders by framework, under their other name."""

from featherweight.data.catalog import DATALOADERS, DataLoader

__all__ = ["DATALOADERS", "DataLoader"]
