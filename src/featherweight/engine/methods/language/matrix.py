"""Rounds one matrix in groups: to the nearest level, or by GPTQ in activation order."""

from __future__ import annotations

import numpy as np

from featherweight.engine.core.arrays import Array, namespace
from featherweight.engine.core.grouped import Grouped, spread_grid
from featherweight.engine.core.rounding import round_with_feedback
from featherweight.engine.core.scheme import Grid, Scheme
from featherweight.engine.methods.language.clipping import clipped_scales
from featherweight.engine.methods.language.gram import Gram

# Bounds the copies that are made of a vocabulary's matrix.
_MOST_WEIGHTS = 2**22


def channel_costs(gram: Gram | None, width: int, *, feedback: bool) -> Array:
    """Of a squared rounding error in each input's weights."""
    return np.ones(width, np.float32) if gram is None else gram.residual_power if feedback else gram.power


def round_matrix(weights: Array, scheme: Scheme, gram: Gram | None, *, feedback: bool) -> Grouped:
    xp, width = namespace(weights), weights.shape[1]
    scale, zero_point, _ = clipped_scales(weights, scheme, channel_costs(gram, width, feedback=feedback))
    integers, step = xp.empty(weights.shape, scheme.dtype), max(_MOST_WEIGHTS // width, width)
    for rows in (slice(start, start + step) for start in range(0, len(weights), step)):
        grid = spread_grid(scheme, scale[rows], zero_point[rows], width)
        integers[rows] = _in_order(weights[rows], grid, gram) if gram and feedback else grid.quantize(weights[rows])
    return Grouped(scheme, integers, scale, zero_point)


def _in_order(weights: Array, grid: Grid, gram: Gram) -> Array:
    """The scales were fixed beforehand, so the groups stay whole and the runtime needs no index of them."""

    def ordered(matrix: Array) -> Array:
        return matrix.T[gram.order].T[None]  # input-major in memory, as the loop reads it

    sizes = gram.sizes / gram.sizes.max()
    grid = Grid(grid.scheme, ordered(grid.scale * sizes), ordered(grid.zero_point))
    return round_with_feedback(ordered(weights * sizes), grid, gram.balanced[None])[0][
        :, namespace(weights).argsort(gram.order)
    ]
