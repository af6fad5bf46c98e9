"""The objects of `featherweight.data`, under their other name."""

from featherweight.data import DATALOADERS, DATASETS, DataLoader, Datasets
from featherweight.experimental.data import dataloaders

__all__ = ["DATALOADERS", "DATASETS", "DataLoader", "Datasets", "dataloaders"]
