"""Integer grids, and the mapping of real numbers onto them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from statistics import NormalDist
from typing import Any, Literal

import numpy as np

from featherweight.engine.core.arrays import Array, namespace
from featherweight.engine.core.errors import InputError

Granularity = Literal["tensor", "channel", "group"]

# Keeps the product of two scales a normal float32.
SMALLEST_SCALE = 1e-18

# NF4's levels are quantiles of a normal distribution: 7 below zero and 8 above, out to this one, scaled to end at 1.
_OUTERMOST = 0.9677083
_QUANTILES = np.concatenate([np.linspace(1 - _OUTERMOST, 0.5, 8), np.linspace(0.5, _OUTERMOST, 9)[1:]])
_NF4 = (np.array([NormalDist().inv_cdf(x) for x in _QUANTILES]) / NormalDist().inv_cdf(_OUTERMOST)).astype(np.float32)
_NF4_BOUNDS, _NF4_ZERO = (_NF4[1:] + _NF4[:-1]) / 2, 7


@cache
def _table(name: str, xp: Any) -> Array:
    """Of NF4, sent to each device once."""
    return xp.asarray(_NF4 if name == "levels" else _NF4_BOUNDS)


@dataclass(frozen=True)
class Scheme:
    bits: int = 8
    signed: bool = True
    symmetric: bool = True
    narrow: bool = True
    """Leaves out the lowest integer, so that a symmetric grid reaches equally far both ways."""
    granularity: Granularity = "channel"
    group_size: int | None = None
    normal_float: bool = False
    """NF4: the integers are the indices of 16 uneven levels."""

    def __post_init__(self) -> None:
        if not 2 <= self.bits <= 8:
            raise InputError(f"A scheme has 2 to 8 bits, not {self.bits}.")
        if self.granularity not in ("tensor", "channel", "group"):
            raise InputError(f"A scheme's granularity is tensor, channel or group, not {self.granularity!r}.")
        if (self.granularity == "group") != (self.group_size is not None and self.group_size > 0):
            raise InputError("A positive group size goes with group granularity, and only with it.")
        if self.normal_float and (self.lowest, self.highest) != (0, 15):
            raise InputError("NF4 has 4 unsigned bits, and is not narrow.")

    @property
    def lowest(self) -> int:
        return (-(2 ** (self.bits - 1)) if self.signed else 0) + self.narrow

    @property
    def highest(self) -> int:
        return 2 ** (self.bits - self.signed) - 1

    @property
    def dtype(self) -> type[np.integer]:
        return np.int8 if self.signed else np.uint8

    @property
    def fits_integer_kernels(self) -> bool:
        """As a scheme for weights; any other is good for storing them only."""
        return self.signed and self.symmetric and self.granularity != "group"

    def grid(self, low: Array | float, high: Array | float) -> Grid:
        """The finest grid that covers [low, high] and holds zero exactly."""
        xp = namespace(high)
        low, high = xp.minimum(xp.astype(low, np.float64), 0.0), xp.maximum(xp.astype(high, np.float64), 0.0)
        if self.normal_float:
            scale = xp.maximum(high, -low)
            zero_point = xp.full_like(scale, _NF4_ZERO)
        elif self.symmetric:
            middle = 0 if self.signed else 2 ** (self.bits - 1)
            scale = xp.maximum(high / (self.highest - middle), low / (self.lowest - middle))
            zero_point = xp.full_like(scale, middle)
        else:
            scale = (high - low) / (self.highest - self.lowest)
            zero_point = xp.rint(self.lowest - low / xp.maximum(scale, SMALLEST_SCALE))
        scale = xp.maximum(scale, SMALLEST_SCALE)
        return Grid(self, xp.astype(scale, np.float32), xp.astype(zero_point, self.dtype))

    def nearest(self, steps: Array, zero_point: Array) -> Array:
        """The integers, as floats, for values that were divided by their scale."""
        xp = namespace(steps)
        if self.normal_float:
            return xp.astype(xp.searchsorted(_table("bounds", xp), steps), np.float32)
        return xp.minimum(xp.maximum(xp.rint(steps) + zero_point, self.lowest), self.highest)

    def steps(self, integers: Array, zero_point: Array) -> Array:
        """What the integers stand for, in units of their scale."""
        xp = namespace(integers)
        if self.normal_float:
            return _table("levels", xp)[xp.astype(integers, np.intp)]
        return xp.astype(integers, np.float32) - zero_point

    def largest(self, matrix: np.ndarray) -> np.ndarray:
        """The maximum of each set of weights that share a scale, broadcastable to `matrix` [..., channel, weight]."""
        if self.granularity == "tensor":
            return matrix.max(keepdims=True)
        if self.group_size is None:
            return matrix.max(-1, keepdims=True)
        width = matrix.shape[-1]
        groups = np.maximum.reduceat(matrix, np.arange(0, width, self.group_size), axis=-1)
        return np.repeat(groups, self.group_size, axis=-1)[..., :width]


@dataclass(frozen=True)
class Grid:
    """real = scale * (integer - zero_point)"""

    scheme: Scheme
    scale: np.ndarray
    zero_point: np.ndarray

    def quantize(self, values: np.ndarray) -> np.ndarray:
        return namespace(values).astype(self.scheme.nearest(values / self.scale, self.zero_point), self.scheme.dtype)

    def dequantize(self, integers: np.ndarray) -> np.ndarray:
        return self.scheme.steps(integers, self.zero_point) * self.scale

    def simulate(self, values: np.ndarray) -> np.ndarray:
        return self.dequantize(self.quantize(values))


WEIGHTS = Scheme()
ACTIVATIONS = Scheme(signed=False, symmetric=False, narrow=False, granularity="tensor")


def activation_scheme(lowest_value: float, symmetric: bool, signed: bool = False) -> Scheme:
    # Without negative values half of a symmetric grid would go unused, and a ReLU could not fold into it.
    return replace(ACTIVATIONS, signed=signed, symmetric=symmetric and lowest_value < 0)


def activation_grid(scheme: Scheme, low: float, high: float) -> Grid:
    # A tensor that was always zero or empty may not stay so, and must not make its reader's bias overflow.
    return scheme.grid(low, high if low or high else 1.0)
