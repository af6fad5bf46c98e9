"""A loader for each kind of array."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    # Imported on first use, since it needs torch.
    if name != "pytorch_dataloader":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
