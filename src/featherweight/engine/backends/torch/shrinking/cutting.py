"""Makes the smaller copy of a module, given the units to remove."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from featherweight.engine.backends.torch.integers.integer_weight import IntegerWeight, as_parameter
from featherweight.engine.backends.torch.shrinking import resizing
from featherweight.engine.backends.torch.shrinking.integers import Kept, cut_rounded, take
from featherweight.engine.backends.torch.shrinking.ledger import Ledger, Read
from featherweight.engine.backends.torch.walking.attachment import clone


def cut(
    module: nn.Module, ledger: Ledger, units: np.ndarray, seen: Mapping[str, np.ndarray] | None = None
) -> nn.Module:
    """`seen` has, by weight, the values that its layer takes the constants for, if they are rounded on the way."""
    module = clone(module)
    tensors = dict(module.named_buffers()) | dict(module.named_parameters())
    kept: dict[str, Kept] = defaultdict(dict)
    for (name, axis), ids in ledger.axes.items():
        if (gone := ledger.among(ids, units)).any():
            kept[name][axis] = np.flatnonzero(~gone)
    changed = {name: tensors[name].detach() for name in kept}
    for read in {read.bias: read for read in reversed(ledger.reads) if not read.obstacle}.values():
        weight, name = tensors[read.weight], str(read.bias)
        if (offset := _offset(read, weight, ledger.among(read.ids, units), seen or {})) is None:
            continue
        if name not in tensors:
            tensors[name] = nn.Parameter(torch.zeros_like(offset), weight.requires_grad)
            path, _, attribute = name.rpartition(".")
            resizing.add_parameter(module.get_submodule(path), attribute, tensors[name])
            if (rows := kept.get(read.weight, {}).get(0)) is not None:
                kept[name][0] = rows
        changed[name] = tensors[name].detach() + offset
    replacements = {}
    for name, values in changed.items():
        old = tensors[name]
        if isinstance(old, IntegerWeight):
            groups = _groups_left(old, kept[name])
            replacements[id(old)] = as_parameter(cut_rounded(name, old.rounded, kept[name], groups), old)
        else:
            replacements[id(old)] = resizing.like(old, take(values, kept[name]))
    resizing.replace_tensors(module, replacements)
    for (path, name), ids in ledger.sizes.items():
        resizing.set_size(module.get_submodule(path), name, int((~ledger.among(ids, units)).any(1).sum()))
    return module


def _offset(read: Read, weight: torch.Tensor, gone: np.ndarray, seen: Mapping[str, np.ndarray]) -> torch.Tensor | None:
    """What the channels that go were adding to each of the layer's outputs."""
    constants = np.where(gone & ~np.isnan(read.constants), seen.get(read.weight, read.constants), 0)
    if not constants.any():
        return None
    groups, outputs, _ = read.layout.matrix_shape
    values = weight.dequantize() if isinstance(weight, IntegerWeight) else weight.detach()
    columns = read.layout.to_matrix(values.cpu().double()).reshape(groups, outputs, -1, len(constants) // groups).sum(2)
    offset = (columns * torch.from_numpy(constants).reshape(groups, 1, -1)).sum(-1).flatten()
    return offset.to(weight.device, weight.dtype) if offset.any() else None


def _groups_left(weight: IntegerWeight, kept: Kept) -> int:
    layout = weight.rounded.layout
    inputs_per_group = layout.shape[1] if layout.order == "conv" else layout.shape[0] // layout.groups
    if layout.groups == 1 or inputs_per_group > 1 or 0 not in kept:
        return layout.groups
    return layout.groups * len(kept[0]) // layout.shape[0]
