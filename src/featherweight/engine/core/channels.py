"""Channels that can only be removed together."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True, eq=False)
class Slice:
    """Where a group's units are in one parameter."""

    parameter: str
    axis: int
    indices: np.ndarray
    """[unit, index]: the positions along the axis that belong to each unit."""
    role: Literal["writes", "follows", "reads"]
    """The rows of a layer that makes the units; a bias, a norm or a depthwise kernel on them; a reader's columns."""


@dataclass(frozen=True, eq=False)
class ChannelGroup:
    """A unit whose slices are all zero can be removed, and no output changes."""

    kind: Literal["channels", "heads"]
    units: int
    slices: tuple[Slice, ...]
