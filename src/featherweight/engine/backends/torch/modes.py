"""Runs a module in eval mode for a while, and leaves each of its parts in the mode that it had."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def modes_kept(module: torch.nn.Module) -> Iterator[None]:
    """Sets the flags itself: an overridden `train` may edit weights, and that of an exported program raises."""
    flags = [(part, part.training) for part in module.modules()]
    try:
        yield
    finally:
        for part, training in flags:
            part.training = training


@contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """In eval mode, and without gradients."""
    with modes_kept(module), torch.no_grad():
        for part in module.modules():
            part.training = False
        yield


@contextmanager
def without_fast_path() -> Iterator[None]:
    """In eval mode, torch's encoder zeroes padded positions and passes nested tensors between its layers."""
    was_fast = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fast)
