"""Loads what the wrapper of a PyTorch model saved."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from featherweight.engine.core import extras

extras.require("featherweight.utils.pytorch", ["torch"], "torch")

import torch

from featherweight.config import checks
from featherweight.engine.backends.torch.saving import read_state, restored
from featherweight.model.torch_model import PyTorchModel


def load(
    checkpoint_dir: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    model: torch.nn.Module | None = None,
    layer_wise: bool = False,
    history_cfg: object = None,
    **kwargs: object,
) -> torch.nn.Module:
    """A copy of the float `model` with the saved weights, in eval mode, and on integer kernels if it was saved so.

    `checkpoint_dir` is the folder given to `save`, one of its two files, or a state dict.
    """
    if history_cfg is not None:
        raise checks.ArgumentError("history_cfg is not supported. Save the model, and pass that folder.")
    if model is None:
        raise checks.ArgumentError("load needs the float model too, since no code is saved: load(folder, model).")
    # What was saved says whether it is weight-only.
    for name in [*(key for key in kwargs if key != "weight_only"), *["layer_wise"] * layer_wise]:
        logging.getLogger("featherweight").warning("%s has no effect on load.", name)
    if isinstance(checkpoint_dir, str | os.PathLike):
        checkpoint_dir = read_state(Path(checkpoint_dir).expanduser())
    elif not isinstance(checkpoint_dir, Mapping):
        raise checks.expected("checkpoint_dir", "a saved folder or a state dict", checkpoint_dir)
    return restored(PyTorchModel(model).unwrapped, checkpoint_dir)
