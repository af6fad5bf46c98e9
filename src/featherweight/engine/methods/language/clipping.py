"""Chooses each group's range: a narrower one clips its largest weights, and rounds the rest more finely."""

from __future__ import annotations

import numpy as np

from featherweight.engine.core.grouped import group_size, half_exact, in_groups
from featherweight.engine.core.scheme import Scheme

_REACHES = (1.0, 0.97, 0.94, 0.91, 0.88, 0.85, 0.81, 0.77, 0.72, 0.66)
# With so many levels, a clipped weight costs more than the finer steps gain.
_UNCLIPPED_BITS = 7
_CACHED_WEIGHTS = 100_000


def clipped_scales(weights: np.ndarray, scheme: Scheme, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The scales, zero points and errors [output, group] for the least sum of squared errors times `costs` [input]."""
    size, step = group_size(scheme, weights.shape[1]), max(_CACHED_WEIGHTS // weights.shape[1], 16)
    costs = in_groups(costs.astype(np.float32), size)[:, None]
    found = [
        # With the outputs last, every operation runs along long rows.
        _search(np.ascontiguousarray(in_groups(weights[start : start + step], size).transpose(1, 2, 0)), scheme, costs)
        for start in range(0, len(weights), step)
    ]
    scale, zero_point, error = (np.concatenate([x[:, 0].T for x in arrays]) for arrays in zip(*found, strict=True))
    return scale, zero_point, error


def _search(groups: np.ndarray, scheme: Scheme, costs: np.ndarray) -> tuple[np.ndarray, ...]:
    low, high = groups.min(1, keepdims=True), groups.max(1, keepdims=True)
    best: tuple[np.ndarray, ...] = ()
    for reach in _REACHES[: 1 if scheme.bits >= _UNCLIPPED_BITS else None]:
        grid = scheme.grid(reach * low, reach * high)
        scale, zero_point = half_exact(grid.scale), grid.zero_point.astype(np.float32)
        steps = groups / scale
        steps -= scheme.steps(scheme.nearest(steps, zero_point), zero_point)
        found = scale, grid.zero_point, costs @ np.square(steps, out=steps) * scale**2
        best = tuple(np.where(found[2] < best[2], *pair) for pair in zip(found, best, strict=True)) if best else found
    return best
