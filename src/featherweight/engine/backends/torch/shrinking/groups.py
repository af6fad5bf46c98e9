"""The groups of channels that a pruner should treat as one, so that all it prunes can be removed."""

from __future__ import annotations

import numpy as np
import torch
from torch import nn

from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.integers.converted import in_float
from featherweight.engine.backends.torch.shrinking.cutting import cut
from featherweight.engine.backends.torch.shrinking.hugging_face import without_training_setup
from featherweight.engine.backends.torch.shrinking.ledger import Axis, Ledger
from featherweight.engine.backends.torch.shrinking.tracing import quietly, trace
from featherweight.engine.backends.torch.shrinking.verification import (
    agree,
    answers,
    most_that_work,
    probes,
    same_course,
)
from featherweight.engine.core.channels import ChannelGroup, Slice

Obstacles = dict[tuple[str, str], str]
"""By parameter and role: why none of those channels can go."""


def coupled_groups(module: nn.Module, call: Call, obstacles: Obstacles | None = None) -> list[ChannelGroup]:
    """In the order of the pass. Each was tried, by removing one of its units from a copy. One unit must always stay.

    `obstacles` is filled in for the channels that are in no group.
    """
    with quietly():
        module = without_training_setup(in_float(module)).eval()
        calls = probes(module, call)
        ledger = trace(module, calls)
        parameters = dict(module.named_parameters())
        found = [
            (units[0], _group(ledger, [axis for axis, _ in place if axis[0] in parameters], units))
            for place, units in ledger.families.items()
            if len(units) > 1 and any(ledger.roles[axis] == "writes" and axis[0] in parameters for axis, _ in place)
        ]
        for _, group in found:
            for part in group.slices:
                weights = parameters[part.parameter]
                weights.index_fill_(part.axis, torch.from_numpy(part.indices[0]).to(weights.device), 0)
        expected = answers(module, calls)

        def works(tried: list[tuple[int, ChannelGroup]]) -> bool:
            small = cut(module, ledger, np.array([unit for unit, _ in tried]))
            try:
                return agree(expected, answers(small, calls)) and same_course(ledger, trace(small, calls))
            except Exception:  # a size that is written into forward
                return False

        groups = [group for _, group in most_that_work(found, works)]
        if obstacles is not None:
            obstacles.update(_obstacles(ledger, [x for _, x in found if not any(x is group for group in groups)]))
        return groups


def _obstacles(ledger: Ledger, failed: list[ChannelGroup]) -> Obstacles:
    found: Obstacles = {(name, role): why for name, why in ledger.frozen.items() for role in ("writes", "reads")}
    for axis, ids in ledger.axes.items():
        units = ledger.unit_of[ids].tolist()
        if units and all(unit in ledger.pinned for unit in units):
            found[axis[0], ledger.roles[axis]] = ledger.pinned[units[0]]
    reason = "the model does not work without one of them, as when a size is written into forward"
    return found | {(part.parameter, part.role): reason for group in failed for part in group.slices}


def _group(ledger: Ledger, axes: list[Axis], units: np.ndarray) -> ChannelGroup:
    rank = np.full(len(ledger.unit_of), -1)
    rank[units] = np.arange(len(units))
    slices = []
    for axis in axes:
        ranks = rank[ledger.unit_of[ledger.axes[axis]]]
        positions = np.argsort(ranks, kind="stable")[(ranks < 0).sum() :]
        slices.append(Slice(*axis, positions.reshape(len(units), -1), ledger.roles[axis]))
    are_heads = any(ledger.among(ids, units).any() for ids in ledger.heads)
    return ChannelGroup("heads" if are_heads else "channels", len(units), tuple(slices))
