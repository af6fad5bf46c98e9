"""Reads, changes and counts a PyTorch module's weights by name."""

from __future__ import annotations

import difflib
from typing import Any

import torch

from featherweight.config.checks import ArgumentError
from featherweight.engine.backends.torch.names import without_wrappers
from featherweight.engine.backends.torch.walking.attachment import unwrapped
from featherweight.engine.core.extras import require

_COLUMNS = "Name", "Shape", "NNZ (dense)", "NNZ (sparse)", "Sparsity(%)"


def find(module: torch.nn.Module, name: str) -> torch.Tensor:
    known = dict(module.named_parameters(remove_duplicate=False)) | dict(module.named_buffers(remove_duplicate=False))
    if name not in known:
        inner = unwrapped(module)
        if (own := without_wrappers(inner, str(name))) != name or inner is not module:
            return find(inner, own)
        nearest = ", ".join(difflib.get_close_matches(str(name), known, cutoff=0))
        raise ArgumentError(f"The model has no weight {name!r}. The nearest names are {nearest}.")
    return known[name]


def update(module: torch.nn.Module, name: str, values: Any) -> None:
    """In place, so that an optimizer goes on training it."""
    weight, values = find(module, name), torch.as_tensor(values)
    if values.shape != weight.shape:
        raise ArgumentError(f"Expected the shape {tuple(weight.shape)} for {name}, found {tuple(values.shape)}.")
    with torch.no_grad():
        weight.copy_(values)


def sparsity(module: torch.nn.Module) -> tuple[Any, float]:
    require("report_sparsity", ["pandas"], "torch")
    import pandas  # slow to import

    rows, size, zeros = [], 0, 0
    for name, weight in module.named_parameters():
        if weight.dim() in (2, 4) and weight.numel():
            found = int((weight == 0).sum())
            rows.append((name, list(weight.shape), weight.numel() - found, found, 100 * found / weight.numel()))
            size, zeros = size + weight.numel(), zeros + found
    total = 100 * zeros / max(size, 1)
    return pandas.DataFrame([*rows, ("Total sparsity:", "-", size, zeros, total)], columns=list(_COLUMNS)), total
