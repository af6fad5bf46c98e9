"""The objects of `featherweight.data.dataloaders`, under their other name."""

from importlib import import_module
from typing import Any

from featherweight.data import DATALOADERS, DataLoader
from featherweight.data.dataloaders import MODULES

__all__ = ["DATALOADERS", "DataLoader"]


def __getattr__(name: str) -> Any:
    # Imported on first use, since one needs torch.
    if name not in MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
