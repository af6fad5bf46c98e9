"""Adds up what a criterion learns from each rank's own batches. Gradients from training need none of this."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from featherweight.engine.backends.torch.arrays import device_of
from featherweight.engine.backends.torch.pruning.criteria import Criterion
from featherweight.engine.backends.torch.ranks.team import Team


@contextmanager
def pooled(criterion: Criterion, team: Team | None, root: torch.nn.Module) -> Iterator[None]:
    """For a criterion whose state is a sum, and the same on every rank before the block."""
    if team and team.rank:
        criterion.state = {}
    yield
    if team:
        own, device = criterion.state, device_of(root)
        # A layer may have run on some ranks only.
        shapes = {name: x for found in team.gather({n: x.shape for n, x in own.items()}) for name, x in found.items()}
        parts = {name: own[name] if name in own else torch.zeros(shape) for name, shape in shapes.items()}
        criterion.state = {name: team.sum(part.to(device).contiguous()) for name, part in parts.items()}
