"""ONNX's operators that make, pick or rearrange values, in torch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
import torch.nn.functional as F
from torch import Tensor

from featherweight.engine.backends.torch.tutoring.arithmetic import Operator

_SCATTERED = {"mul": "prod", "max": "amax", "min": "amin"}


def _cast(x: Tensor, to: int, **_: Any) -> Tensor:
    return x.to(torch.from_numpy(np.empty(0, ir.DataType(to).numpy())).dtype)


def _reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape.tolist())])


def _unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    for axis in sorted(axis % (x.dim() + axes.numel()) for axis in axes.flatten().tolist()):
        x = x.unsqueeze(axis)
    return x


def _slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None) -> Tensor:
    along = range(len(starts)) if axes is None else axes.tolist()
    strides = [1] * len(starts) if steps is None else steps.tolist()
    for axis, *bounds in zip(along, starts.tolist(), ends.tolist(), strides, strict=True):
        start, stop, step = slice(*bounds).indices(x.shape[axis])
        if step > 0:
            x = x[(*[slice(None)] * (axis % x.dim()), slice(start, stop, step))]
        else:
            x = x.index_select(axis, torch.arange(start, min(start, stop), step, device=x.device))
    return x


def _split(x: Tensor, sizes: Tensor | None = None, axis: int = 0, num_outputs: int = 1) -> tuple[Tensor, ...]:
    return x.split(-(-x.shape[axis] // num_outputs) if sizes is None else sizes.tolist(), axis)


def _from_start(indices: Tensor, size: int) -> Tensor:
    return torch.where(indices < 0, indices + size, indices).long()


def _gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    axis %= x.dim()
    picked = x.index_select(axis, _from_start(indices, x.shape[axis]).flatten())
    return picked.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    rows = (
        torch.arange(size, device=x.device).reshape(-1, *[1] * (indices.dim() - axis - 2))
        for axis, size in enumerate(x.shape[:batch_dims])
    )
    return x[(*rows, *indices.unbind(-1))]


def _scatter(x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none") -> Tensor:
    # Under autocast the two may differ in precision.
    common = torch.promote_types(x.dtype, updates.dtype)
    x, given = x.to(common), (axis, _from_start(indices, x.shape[axis]), updates.to(common))
    if reduction in _SCATTERED:
        return x.scatter_reduce(*given, _SCATTERED[reduction])
    return x.scatter_add(*given) if reduction == "add" else x.scatter(*given)


def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    return x.index_put(indices.unbind(-1), updates.to(x.dtype), accumulate={"none": False, "add": True}[reduction])


def padded(x: Tensor, pads: Sequence[int], value: float = 0, mode: str = "constant") -> Tensor:
    """`pads` are of the last axes, in ONNX's order: every start, and then every end."""
    half = len(pads) // 2
    pairs = [size for axis in reversed(range(half)) for size in (pads[axis], pads[half + axis])]
    if mode == "constant":
        return F.pad(x, pairs, value=value) if any(pairs) else x
    return F.pad(x, pairs[: 2 * (x.dim() - 2)], {"edge": "replicate", "wrap": "circular"}.get(mode, mode))


def _pad(
    x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None, mode: str = "constant"
) -> Tensor:
    every = pads.new_zeros(2, x.dim())
    every[:, slice(None) if axes is None else axes] = pads.reshape(2, -1)
    return padded(x, every.flatten().tolist(), 0 if value is None else value.item(), mode)


def _filled(shape: Tensor, value: Tensor | None = None) -> Tensor:
    return (shape.new_zeros((), dtype=torch.float32) if value is None else value.reshape(())).expand(shape.tolist())


def _triangle(x: Tensor, diagonal: Tensor | None = None, upper: int = 1) -> Tensor:
    return (torch.triu if upper else torch.tril)(x, 0 if diagonal is None else int(diagonal))


MOVEMENT: dict[str, Operator] = {
    "Identity": lambda x: x,
    "Cast": _cast,
    "CastLike": lambda x, like, **_: x.to(torch.float32 if like.dtype == torch.bfloat16 else like.dtype),
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64, device=x.device),
    "Size": lambda x: torch.tensor(x.numel(), device=x.device),
    "Reshape": _reshape,
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(axes.tolist()),
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda x, perm=None: x.permute(perm or list(reversed(range(x.dim())))),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Split": _split,
    "Slice": _slice,
    "Expand": lambda x, shape: x.expand(np.broadcast_shapes(tuple(x.shape), tuple(shape.tolist()))),
    "Tile": lambda x, repeats: x.repeat(repeats.tolist()),
    "Gather": _gather,
    "GatherElements": lambda x, indices, axis=0: x.gather(axis, _from_start(indices, x.shape[axis])),
    "GatherND": _gather_nd,
    "ScatterElements": _scatter,
    "ScatterND": _scatter_nd,
    "Pad": _pad,
    "ConstantOfShape": _filled,
    "Range": lambda start, stop, step: torch.arange(
        start.item(), stop.item(), step.item(), dtype=start.dtype, device=start.device
    ),
    "Trilu": _triangle,
    "NonZero": lambda x: x.nonzero().T,
}
