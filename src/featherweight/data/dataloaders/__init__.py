"""A loader for each kind of array."""

from importlib import import_module
from typing import Any

MODULES = "dataloader", *(f"{kind}_dataloader" for kind in ("base", "default", "onnxrt", "pytorch"))


def __getattr__(name: str) -> Any:
    # Imported on first use, since one needs torch, and another needs this package.
    if name in ("DATALOADERS", "DataLoader"):
        return getattr(import_module(f"{__name__}.dataloader"), name)
    if name not in MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
