"""What the passes over a module showed of its channels.

Each position along a parameter's axis has an id. Ids that can only go together are joined, and make one unit.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from featherweight.engine.backends.torch.walking.layout import Layout

Role = Literal["writes", "follows", "reads"]
Axis = tuple[str, int]
"""The name of a parameter or a buffer, and one of its axes."""

FIXED = 0
"""The id of every channel that no layer made, or that was lost sight of."""


@dataclass(frozen=True)
class Read:
    """One call of a layer, as the reader of its input's channels."""

    weight: str
    layout: Layout
    """Of the parameter, which the call may have transposed."""
    ids: np.ndarray
    constants: np.ndarray
    """The value of each input channel; NaN for one that varies."""
    bias: str | None
    """The parameter to fold constants into, which may not exist yet."""
    obstacle: str | None
    """Why only zeros can be folded, if so."""


@dataclass(frozen=True)
class Reshape:
    shape: tuple[int, ...]
    channel_axes: tuple[int, ...]


@dataclass
class Ledger:
    """Filled in first and asked afterwards: the answers are cached."""

    axes: dict[Axis, np.ndarray] = field(default_factory=dict)
    roles: dict[Axis, Role] = field(default_factory=dict)
    reads: list[Read] = field(default_factory=list)
    sizes: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)
    """By module and attribute: a size that `forward` looks up, as the ids at each position that it counts."""
    frozen: dict[str, str] = field(default_factory=dict)
    """Parameters that must stay as they are, and why."""
    followers: set[str] = field(default_factory=set)
    """Parameters that act on channels other than as a layer's bias."""
    heads: list[np.ndarray] = field(default_factory=list)
    reshapes: list[Reshape] = field(default_factory=list)
    passes: list[bool] = field(default_factory=list)
    """Whether each pass ran to its end."""
    _count: int = FIXED + 1
    _joins: list[np.ndarray] = field(default_factory=list)
    _pins: list[tuple[np.ndarray, str]] = field(default_factory=list)

    def ids(self, axis: Axis, size: int, role: Role) -> np.ndarray:
        if axis not in self.axes:
            self.axes[axis], self.roles[axis] = np.arange(self._count, self._count + size, dtype=np.int32), role
            self._count += size
        elif role == "writes":
            self.roles[axis] = role
        return self.axes[axis]

    def join(self, first: np.ndarray, second: np.ndarray) -> None:
        self._joins.append(np.stack(np.broadcast_arrays(first, second)).reshape(2, -1))

    def pin(self, ids: np.ndarray, reason: str) -> None:
        self._pins.append((ids.ravel(), reason))

    @cached_property
    def unit_of(self) -> np.ndarray:
        """By id."""
        first, second = np.concatenate([np.zeros((2, 1), np.int32), *self._joins], axis=1)
        links = coo_array((np.ones(len(first), bool), (first, second)), shape=(self._count, self._count))
        return connected_components(links, directed=False)[1]

    @cached_property
    def pinned(self) -> dict[int, str]:
        """The units that must stay whatever their weights, each with the first reason met."""
        frozen = [(ids, self.frozen[name]) for (name, _), ids in self.axes.items() if name in self.frozen]
        fixed = np.array([FIXED]), "they are tied to an input, or to channels that cannot change"
        read = np.concatenate([np.zeros(0, np.int32), *(read.ids for read in self.reads)])
        unread = np.flatnonzero(~np.isin(self.unit_of, self.unit_of[read])), "no layer was seen to read them"
        reasons: dict[int, str] = {}
        for ids, reason in reversed([*self._pins, *frozen, fixed, unread]):
            reasons.update(dict.fromkeys(self.unit_of[ids].tolist(), reason))
        return reasons

    @cached_property
    def families(self) -> dict[tuple[tuple[Axis, int], ...], np.ndarray]:
        """The units that are not pinned, by the axes that they lie on and their number of positions on each."""
        places = defaultdict(list)
        for axis, ids in self.axes.items():
            units, counts = np.unique(self.unit_of[ids], return_counts=True)
            for unit, count in zip(units.tolist(), counts.tolist(), strict=True):
                if unit not in self.pinned:
                    places[unit].append((axis, count))
        families = defaultdict(list)
        for unit, place in places.items():
            families[tuple(place)].append(unit)
        return {place: np.array(units) for place, units in families.items()}

    def among(self, ids: np.ndarray, units: np.ndarray) -> np.ndarray:
        return np.isin(self.unit_of[ids], units)
