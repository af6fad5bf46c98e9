"""Picks the groups of coupled channels or heads that a pruner prunes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from featherweight.engine.backends.torch.pruning.blocks import Units
from featherweight.engine.backends.torch.pruning.layers import Selection
from featherweight.engine.backends.torch.pruning.weights import Weight
from featherweight.engine.core.channels import ChannelGroup, Slice
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.patterns import Pattern


def pick_groups(
    root: nn.Module, groups: Sequence[ChannelGroup], pattern: Pattern, layers: Sequence[Weight], selection: Selection
) -> list[ChannelGroup]:
    """One chosen layer brings in its whole group, unless an excluded layer would lose outputs by it."""
    kind = "heads" if pattern.heads else "channels"
    roles = ("writes", "reads") if pattern.heads else ("writes",) if pattern.rows else ("reads",)
    chosen = {id(parameter) for layer in layers for parameter in layer.parameters}
    return [
        group
        for group in groups
        if group.kind == kind
        and any(id(_weight(root, x).parameters[0]) in chosen for x in group.slices if x.role in roles)
        and not any(selection.excludes(_owner(x)) for x in group.slices if x.role in (*roles, "writes"))
    ]


def left_out(
    groups: Sequence[ChannelGroup], pattern: Pattern, layers: Sequence[Weight], obstacles: Mapping[tuple[str, str], str]
) -> dict[str, list[str]]:
    """By reason, the layers whose channels are in no group. Most layers have no heads, so those need no excuse."""
    role = "writes" if pattern.rows else "reads"
    grouped = {_owner(x) for group in groups for x in group.slices if x.role == role}
    found: dict[str, list[str]] = {}
    for layer in () if pattern.heads else layers:
        if layer.name not in grouped and (reason := obstacles.get((f"{layer.name}.weight", role))):
            found.setdefault(reason, []).append(layer.name)
    return found


def units_of(root: nn.Module, groups: Sequence[ChannelGroup], multiple: int) -> list[Units]:
    return [
        Units(f"{_owner(group.slices[0])} (group {i})", group, [_weight(root, x) for x in group.slices], multiple)
        for i, group in enumerate(groups)
    ]


def group_state(group: ChannelGroup) -> dict[str, Any]:
    slices = [[x.parameter, int(x.axis), torch.tensor(x.indices.copy()), x.role] for x in group.slices]
    return {"kind": group.kind, "units": int(group.units), "slices": slices}


def group_from(state: Mapping[str, Any]) -> ChannelGroup:
    slices = (Slice(name, axis, indices.cpu().numpy(), role) for name, axis, indices, role in state["slices"])
    return ChannelGroup(state["kind"], state["units"], tuple(slices))


def _owner(part: Slice) -> str:
    return part.parameter.rpartition(".")[0]


def _weight(root: nn.Module, part: Slice) -> Weight:
    owner, _, attribute = part.parameter.rpartition(".")
    try:
        return Weight(owner if attribute == "weight" else part.parameter, root.get_submodule(owner), attribute)
    except AttributeError:
        raise InputError(f"The model has no parameter {part.parameter}. Is the checkpoint another model's?") from None
