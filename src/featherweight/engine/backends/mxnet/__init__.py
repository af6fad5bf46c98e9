"""MXNet 1.9.1 on its own oneDNN kernels. This file recognises its models; the others import MXNet."""

from __future__ import annotations

import os
from pathlib import Path


def is_checkpoint(model: object) -> bool:
    """Whether it names a symbol file or a parameter file."""
    if not isinstance(model, str | os.PathLike):
        return False
    path = Path(model)
    if path.name.lower().endswith(("-symbol.json", ".params")):
        return True
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    return any(file.name.startswith(path.stem) and file.suffix == ".params" for file in path.parent.iterdir())


def is_mxnet_model(model: object) -> bool:
    """Whether it is a Gluon block, a (symbol, args, auxs) triple, or a checkpoint."""
    first = model[0] if isinstance(model, tuple | list) and model else model
    return is_checkpoint(model) or any(kind.__module__.partition(".")[0] == "mxnet" for kind in type(first).__mro__)
