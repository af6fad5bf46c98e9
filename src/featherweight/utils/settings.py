"""The functions that set `config.options`."""

from __future__ import annotations

import os

from featherweight.config import options


def set_random_seed(seed: int) -> None:
    """Seeds Python, NumPy and each loaded framework: now, and again at the start of every `fit`."""
    options.random_seed = seed
    options.reseed()


def set_workspace(workspace: str | os.PathLike[str]) -> None:
    """The folder for tuning histories and event files. It is created when something is written."""
    options.workspace = workspace


def set_resume_from(resume_from: str | os.PathLike[str] | None) -> None:
    """The history that tuning goes on from, or None to start afresh."""
    options.resume_from = resume_from


def set_tensorboard(tensorboard: bool) -> None:
    """Whether tuning writes TensorBoard event files into the workspace."""
    options.tensorboard = tensorboard
