"""What shrinking removed, and why each pruned channel that is left had to stay."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from featherweight.engine.backends.torch.shrinking.choosing import STILL_READS, layer_name
from featherweight.engine.backends.torch.shrinking.ledger import Ledger


@dataclass(frozen=True)
class Resized:
    layer: str
    before: tuple[int, ...]
    """The shape of its weights."""
    after: tuple[int, ...]


@dataclass(frozen=True)
class Stayed:
    layer: str
    side: str
    """Whether they are its "output" or its "input" channels."""
    channels: int
    reason: str


@dataclass(frozen=True)
class ShrinkReport:
    parameters_before: int
    parameters_after: int
    resized: tuple[Resized, ...]
    stayed: tuple[Stayed, ...]

    @classmethod
    def of(cls, full: nn.Module, small: nn.Module, ledger: Ledger, reasons: Mapping[int, str]) -> ShrinkReport:
        """`ledger` and `reasons` are those of `small`, which is in float."""
        old, new = dict(full.named_parameters()), dict(small.named_parameters())
        resized = [
            Resized(layer_name(name), tuple(x.shape), tuple(new[name].shape))
            for name, x in old.items()
            if x.dim() > 1 and x.shape != new[name].shape
        ]
        before, after = (sum(x.numel() for x in parameters.values()) for parameters in (old, new))
        return cls(before, after, tuple(resized), tuple(_stayed(new, ledger, reasons)))

    def __str__(self) -> str:
        before, after = self.parameters_before, self.parameters_after
        if self.resized:
            lines = [f"Shrunk from {before:,} to {after:,} parameters ({after / before:.1%})."]
        else:
            lines = [f"Nothing was removed from the {before:,} parameters."]
        width = max((len(x.layer) for x in self.resized), default=0)
        lines += [f"  {x.layer:<{width}}  {_shape(x.before)} -> {_shape(x.after)}" for x in self.resized]
        if self.stayed:
            lines.append("Pruned channels that stay:")
            lines += [f"  {x.layer}, {x.channels} of its {x.side}s: {x.reason}." for x in self.stayed]
        elif not self.resized:
            lines.append("No channel is all zeros. Prune with a pattern that takes whole channels or heads.")
        return "\n".join(lines)


def _stayed(parameters: Mapping[str, torch.Tensor], ledger: Ledger, reasons: Mapping[int, str]) -> list[Stayed]:
    axes = [axis for axis, role in ledger.roles.items() if role != "follows" and axis[0] in parameters]
    zeros = {axis: _zeros(parameters[axis[0]], axis[1]) for axis in axes}
    live_writers = defaultdict(list)
    for axis in axes:
        if ledger.roles[axis] == "writes":
            for unit in set(ledger.unit_of[ledger.axes[axis][~zeros[axis]]].tolist()):
                live_writers[unit].append(layer_name(axis[0]))
    counts: Counter[tuple[str, str, str]] = Counter()
    for axis in axes:
        writes = ledger.roles[axis] == "writes"
        for unit in ledger.unit_of[ledger.axes[axis][zeros[axis]]].tolist():
            reason = reasons[unit]
            if writes and unit in live_writers and reason.endswith(STILL_READS):
                reason = f"they go with channels of {live_writers[unit][0]} that are not pruned"
            counts[layer_name(axis[0]), "output" if writes else "input", reason] += 1
    followed = {name for name, _ in ledger.axes}
    for name, reason in ledger.frozen.items():
        if name in parameters and name not in followed and parameters[name].dim() > 1:
            counts[layer_name(name), "output", reason] += int(_zeros(parameters[name], 0).sum())
    return [Stayed(layer, side, count, reason) for (layer, side, reason), count in counts.items() if count]


def _zeros(tensor: torch.Tensor, axis: int) -> np.ndarray:
    return (tensor == 0).movedim(axis, 0).unsqueeze(-1).flatten(1).all(1).cpu().numpy()


def _shape(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))
