"""The objects of `featherweight.data`, under their other name."""

from featherweight.data import DATALOADERS, DataLoader, Datasets
from featherweight.experimental.data import dataloaders

__all__ = ["DATALOADERS", "DataLoader", "Datasets", "dataloaders"]
