"""Rounds weight matrices, laid out as [group, output channel, weight], to integers."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from featherweight.engine.core.arrays import Array, namespace
from featherweight.engine.core.scheme import Grid, Scheme

# Without VNNI, x86 adds the products of weights 2i and 2i+1 in 16 bits: 255 * 128 fits, 255 * 129 does not.
PAIR_LIMIT = 128
_BLOCK = 128
_DAMPING = 0.01


def weight_grid(weights: np.ndarray, scheme: Scheme, limit_pairs: bool = False) -> Grid:
    low, high = -scheme.largest(-weights), scheme.largest(weights)
    if limit_pairs and weights.shape[-1] > 1:
        first, second = _pairs(weights)
        reach = scheme.largest(np.abs(first + second)) * (scheme.highest / PAIR_LIMIT)
        low, high = np.minimum(low, -reach), np.maximum(high, reach)
    return scheme.grid(low, high)


def round_to_half(values: np.ndarray, mode: str) -> np.ndarray:
    """As "bf16" or "fp16". A finite value that is too large for the type becomes its largest."""
    dtype = ml_dtypes.bfloat16 if mode == "bf16" else np.float16
    largest = np.float32(ml_dtypes.finfo(dtype).max)
    return np.where(np.isfinite(values), values.clip(-largest, largest), values).astype(dtype)


def round_to_nearest(weights: np.ndarray, grid: Grid, limit_pairs: bool = False) -> np.ndarray:
    integers = grid.quantize(weights)
    if limit_pairs:
        first, second = _pairs(integers)
        second[...] = _beside(first.astype(np.int16), second)
    return integers


def round_with_feedback(weights: Array, grid: Grid, gram: Array, limit_pairs: bool = False) -> Array:
    """Rounds one input's weights at a time, and lets the inputs still to come make up for the error.

    `gram` is the sum of x xᵀ over the layer's inputs, per group. This is GPTQ's rule, in LDL form. It runs where `gram`
    is, and the integers are there too.
    """
    xp, feedback = namespace(gram), _feedback(gram)
    # Input-major, so that each step reads contiguous memory.
    exact, scale, zero_point = (
        xp.broadcast_to(xp.asarray(x), weights.shape).swapaxes(1, 2) for x in (weights, grid.scale, grid.zero_point)
    )
    exact = xp.ascontiguousarray(exact)
    errors = xp.zeros_like(exact)
    integers = xp.empty(exact.shape, grid.scheme.dtype)
    scheme, width = grid.scheme, weights.shape[-1]
    for start in range(0, width, _BLOCK):
        stop = min(start + _BLOCK, width)
        block = exact[:, start:stop] + feedback[:, start:stop, :start] @ errors[:, :start]
        for i in range(start, stop):
            wanted = block[:, i - start] + (feedback[:, i : i + 1, start:i] @ errors[:, start:i])[:, 0]
            rounded = scheme.nearest(wanted / scale[:, i], zero_point[:, i])
            rounded = xp.where(exact[:, i] == 0, zero_point[:, i], rounded)  # what was pruned stays so
            if limit_pairs and i % 2:
                rounded = _beside(xp.astype(integers[:, i - 1], np.float32), rounded)
            integers[:, i] = rounded
            errors[:, i] = exact[:, i] - scheme.steps(rounded, zero_point[:, i]) * scale[:, i]
    return xp.ascontiguousarray(integers.swapaxes(1, 2))


def _feedback(gram: Array) -> Array:
    """Row i says how much of each earlier input's error to add to input i."""
    xp = namespace(gram)
    feedback = xp.zeros_like(gram)
    for group, matrix in enumerate(gram):
        size = matrix.diagonal().mean()
        if not 0 < float(size) < np.inf:
            continue
        for damping in (_DAMPING, 10 * _DAMPING, 1):  # float32 sums can leave it slightly indefinite
            reverse = xp.flip(matrix, (0, 1)) / size
            xp.fill_diagonal(reverse, reverse.diagonal() + damping)
            if (upper := xp.cholesky(reverse.T, lower=False)) is not None:
                upper /= xp.copy(upper.diagonal())[:, None]
                feedback[group] = xp.flip(upper, (0, 1))
                break
    return feedback


def _pairs(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return matrix[..., : matrix.shape[-1] - 1 : 2], matrix[..., 1::2]


def _beside(first: Array, second: Array) -> Array:
    """The nearest values to `second` that cannot saturate next to `first`."""
    xp = namespace(second)
    return xp.minimum(xp.maximum(second, -PAIR_LIMIT - first), PAIR_LIMIT - first)


def make_room_for_bias(
    integers: np.ndarray, scale: np.ndarray, bias: np.ndarray, input_scale: float
) -> tuple[np.ndarray, np.ndarray]:
    """Coarsens the symmetric channels whose bias would overflow int32 at `input_scale * scale`."""
    needed = np.abs(bias.reshape(*integers.shape[:2], 1)) / (input_scale * 2**30)
    if (needed <= scale).all():
        return integers, scale
    wider = np.maximum(scale, needed if scale.size > 1 else needed.max()).astype(np.float32)
    # Towards zero, so that no pair grows past its limit.
    return np.trunc(integers * (scale / wider)).astype(integers.dtype), wider
