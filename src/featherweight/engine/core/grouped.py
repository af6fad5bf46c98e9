"""A matrix of few-bit weights, with a scale for each group of inputs."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from featherweight.engine.core.arrays import namespace, to_host
from featherweight.engine.core.scheme import Grid, Scheme
from featherweight.engine.core.signature import Arrays

_HALF = np.finfo(np.float16)


@dataclass(frozen=True)
class Grouped:
    scheme: Scheme
    integers: np.ndarray
    """[output, input]"""
    scale: np.ndarray
    """[output, group], like `zero_point`. The last group of a row may be short."""
    zero_point: np.ndarray

    @property
    def group_size(self) -> int:
        return group_size(self.scheme, self.integers.shape[1])

    @property
    def arrays(self) -> Arrays:
        """On the host."""
        return {name: to_host(getattr(self, name)) for name in ("integers", "scale", "zero_point")}

    def dequantize(self) -> np.ndarray:
        return spread_grid(self.scheme, self.scale, self.zero_point, self.integers.shape[1]).dequantize(self.integers)

    def regrouped(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The scales and zero points of the same weights in groups of a size that divides their own."""
        groups = np.arange(0, self.integers.shape[1], size) // self.group_size
        return self.scale[:, groups], self.zero_point[:, groups]


def group_size(scheme: Scheme, width: int) -> int:
    return scheme.group_size or width


def spread_grid(scheme: Scheme, scale: np.ndarray, zero_point: np.ndarray, width: int) -> Grid:
    """The grid that has each group's scale at every one of its weights."""
    size = group_size(scheme, width)
    return Grid(scheme, *(namespace(array).repeat(array, size, axis=-1)[..., :width] for array in (scale, zero_point)))


def in_groups(matrix: np.ndarray, size: int) -> np.ndarray:
    """[..., input] as [..., group, input in the group], with zeros to fill the last group."""
    if missing := -matrix.shape[-1] % size:
        matrix = namespace(matrix).pad(matrix, [(0, 0)] * (matrix.ndim - 1) + [(0, missing)])
    return matrix.reshape(*matrix.shape[:-1], -1, size)


def half_exact(scale: np.ndarray) -> np.ndarray:
    """The nearest positive scales that 16 bits can hold, so that storing them so loses nothing."""
    xp, clipped = namespace(scale), scale.clip(float(_HALF.smallest_subnormal), float(_HALF.max))
    return xp.astype(xp.astype(clipped, np.float16), np.float32)


def pack(values: np.ndarray, bits: int) -> np.ndarray:
    """Unsigned values of 4 or 8 bits as bytes along the last axis, the first in the low bits."""
    values = values.astype(np.uint8)
    if bits == 8:
        return values
    pairs = in_groups(values, 2)
    return pairs[..., 0] | pairs[..., 1] << 4


def stored_bytes(scheme: Scheme | None, rows: int, width: int) -> int:
    """Of a matrix in that scheme, or else in float."""
    if scheme is None:
        return 4 * rows * width
    size = group_size(scheme, width)
    groups = math.ceil(width / size)
    zero_points = 0 if scheme.symmetric else math.ceil(groups * scheme.bits / 8)
    return rows * (groups * (size * scheme.bits // 8 + 2) + zero_points)
