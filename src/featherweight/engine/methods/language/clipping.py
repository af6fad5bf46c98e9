"""Chooses each group's range: a narrower one clips its largest weights, and rounds the rest more finely."""

from __future__ import annotations

import numpy as np

from featherweight.engine.core.arrays import Array, namespace
from featherweight.engine.core.grouped import group_size, half_exact, in_groups
from featherweight.engine.core.scheme import Scheme

_REACHES = (1.0, 0.97, 0.94, 0.91, 0.88, 0.85, 0.81, 0.77, 0.72, 0.66)
# With so many levels, a clipped weight costs more than the finer steps gain.
_UNCLIPPED_BITS = 7
_CACHED_WEIGHTS, _WEIGHTS_ON_A_GPU = 100_000, 2**24


def clipped_scales(weights: Array, scheme: Scheme, costs: Array) -> tuple[Array, Array, Array]:
    """The scales, zero points and errors [output, group] for the least sum of squared errors times `costs` [input]."""
    xp, size = namespace(weights), group_size(scheme, weights.shape[1])
    step = max((_CACHED_WEIGHTS if xp.is_host else _WEIGHTS_ON_A_GPU) // weights.shape[1], 16)
    costs = in_groups(xp.astype(costs, np.float32), size)[:, None]
    found = [
        # With the outputs last, every operation runs along long rows.
        _search(xp.ascontiguousarray(xp.moveaxis(in_groups(weights[start : start + step], size), 0, 2)), scheme, costs)
        for start in range(0, len(weights), step)
    ]
    scale, zero_point, error = (xp.concatenate([x[:, 0].T for x in arrays]) for arrays in zip(*found, strict=True))
    return scale, zero_point, error


def _search(groups: Array, scheme: Scheme, costs: Array) -> tuple[Array, ...]:
    xp = namespace(groups)
    low, high = xp.amin(groups, 1, keepdims=True), xp.amax(groups, 1, keepdims=True)
    best: tuple[Array, ...] = ()
    for reach in _REACHES[: 1 if scheme.bits >= _UNCLIPPED_BITS else None]:
        grid = scheme.grid(reach * low, reach * high)
        scale, zero_point = half_exact(grid.scale), xp.astype(grid.zero_point, np.float32)
        steps = groups / scale
        steps -= scheme.steps(scheme.nearest(steps, zero_point), zero_point)
        found = scale, grid.zero_point, costs @ xp.square(steps, out=steps) * scale**2
        best = tuple(xp.where(found[2] < best[2], *pair) for pair in zip(found, best, strict=True)) if best else found
    return best
