"""The loaders and data sets of the 2.x API."""

from featherweight.data import dataloaders
from featherweight.data.catalog import DATALOADERS, DATASETS, DataLoader, Datasets

__all__ = ["DATALOADERS", "DATASETS", "DataLoader", "Datasets", "dataloaders"]
