"""Decides which units can go without changing any output."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import torch

from featherweight.engine.backends.torch.shrinking.ledger import Ledger, Read

STILL_READS = "reads them, and by then they are not constant"


def needed(ledger: Ledger, tensors: Mapping[str, torch.Tensor]) -> dict[int, str]:
    """The units that must stay, and why."""
    sharers = defaultdict(list)
    for read in ledger.reads:
        sharers[read.bias].append(read)
    reasons: dict[int, str] = {}
    for read in ledger.reads:
        is_used, varies = _columns_used(read, tensors[read.weight]), np.isnan(read.constants)
        obstacle, where = _obstacle(ledger, read, sharers[read.bias])
        for stays, reason in (
            (is_used & ~varies & (read.constants != 0) & where, obstacle),
            (is_used & varies, f"{layer_name(read.weight)} {STILL_READS}"),
        ):
            reasons.update(dict.fromkeys(ledger.unit_of[read.ids[stays]].tolist(), reason))
    reasons |= ledger.pinned
    for ids in [*ledger.axes.values(), *ledger.sizes.values()]:
        units = ledger.unit_of[ids].ravel().tolist()
        if not any(unit in reasons for unit in units):
            reasons[units[0]] = "a layer must keep one channel"
    return reasons


def layer_name(parameter: str) -> str:
    return parameter.removesuffix(".weight")


def _columns_used(read: Read, weight: torch.Tensor) -> np.ndarray:
    groups, outputs, _ = read.layout.matrix_shape
    matrix = read.layout.to_matrix(weight != 0).reshape(groups, outputs, -1, len(read.ids) // groups)
    return matrix.flatten(1, 2).any(1).flatten().cpu().numpy()


def _obstacle(ledger: Ledger, read: Read, sharers: list[Read]) -> tuple[str, np.ndarray]:
    """What keeps a constant out of the reader's bias, and for which channels."""
    everywhere = np.ones(len(read.ids), bool)
    if read.obstacle:
        return read.obstacle, everywhere
    is_alone = read.bias not in ledger.frozen and read.bias not in ledger.followers
    if not is_alone or any(x.obstacle or (x.weight, x.layout) != (read.weight, read.layout) for x in sharers):
        return f"their constant is not 0, and {read.bias} has other uses", everywhere
    differs = np.asarray(~np.isclose([x.constants for x in sharers], read.constants, rtol=1e-5, atol=0).all(0))
    return f"{layer_name(read.weight)} is called with different constants, and has one bias", differs
