"""What the passes of one step have shown, on this rank or on all."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

import torch

from featherweight.engine.backends.torch.arrays import for_core
from featherweight.engine.backends.torch.simulating.tables import Tables
from featherweight.engine.core.ranges import Schedule


class Observations:
    def __init__(self) -> None:
        self.reaches: dict[str, torch.Tensor] = {}
        """Each tensor's -low and high."""
        self.gradients: dict[str, torch.Tensor] = {}
        """By the logarithm of each gain."""

    def add_reaches(self, reaches: Mapping[str, torch.Tensor]) -> None:
        known = [name for name in reaches if name in self.reaches]
        larger = torch._foreach_maximum([reaches[x] for x in known], [self.reaches[x] for x in known]) if known else []
        self.reaches |= {**reaches, **dict(zip(known, larger, strict=True))}

    def add_gradient(self, name: str, gradient: torch.Tensor) -> None:
        self.gradients[name] = self.gradients[name] + gradient if name in self.gradients else gradient

    def fit_into(self, tables: Tables) -> bool:
        return self.reaches.keys() <= tables.rows.keys() and self.gradients.keys() <= tables.shapes.keys()

    def pack(self, tables: Tables, device: torch.device, rank: int = 0, ranks: int = 1) -> torch.Tensor:
        """As one vector, to be added to the other ranks'. Each has a place of its own for its reaches."""
        unseen, zero, one = (torch.full((2,), x, dtype=torch.float32, device=device) for x in (-math.inf, 0, 1))
        parts = [zero.new_zeros(2 * len(tables.rows) * rank)]
        parts += [self.reaches.get(name, unseen) for name in tables.rows]
        parts.append(zero.new_zeros(2 * len(tables.rows) * (ranks - 1 - rank)))
        for name, shape in tables.shapes.items():
            parts.append(self.gradients[name] if name in self.gradients else zero[:1].expand(math.prod(shape)))
        parts += [(one if name in self.gradients else zero)[:1] for name in tables.shapes]
        return torch.cat([part.reshape(-1).to(device) for part in parts])


def take_in(tables: Tables, packed: torch.Tensor, ranks: int, schedule: Schedule, step: int) -> None:
    """A range follows the extremes of all ranks' batches together, as it would in one process."""
    size, gains, moves = 2 * len(tables.rows) * ranks, len(tables.shapes), schedule.moves_ranges(step)
    if size:
        reaches = packed[:size].view(ranks, -1, 2).nan_to_num(-math.inf, -math.inf, -math.inf).amax(0)
        tables.add_extremes(for_core(reaches), schedule.momentum, moves=moves)
    if gains and moves:
        tables.add_gradients(for_core(packed[size:-gains]), for_core(packed[-gains:] > 0))


def not_finite(reaches: Mapping[str, torch.Tensor]) -> Collection[str]:
    """This reads them, which makes a GPU wait."""
    pairs = torch.stack(list(reaches.values())).tolist() if reaches else []
    return [name for name, pair in zip(reaches, pairs, strict=True) if not math.isfinite(sum(pair))]
