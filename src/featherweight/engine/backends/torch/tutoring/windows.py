"""ONNX's convolution, pools and bilinear resize, in torch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from featherweight.engine.backends.torch.tutoring.arithmetic import Operator
from featherweight.engine.backends.torch.tutoring.movement import padded


def _evenly_padded(x: Tensor, kernel: Sequence[int], given: dict[str, Any], value: float) -> tuple[Tensor, list[int]]:
    """The input and the padding left to torch, which pads both ends alike."""
    rank, automatic = len(kernel), given.get("auto_pad", "NOTSET")
    pads = list(given.get("pads", [0] * 2 * rank))
    if automatic.startswith("SAME"):
        steps = zip(x.shape[2:], kernel, *(given.get(key, [1] * rank) for key in ("strides", "dilations")), strict=True)
        totals = [max((size - 1) // step * step + (taps - 1) * gap + 1 - size, 0) for size, taps, step, gap in steps]
        starts = [(total + (automatic == "SAME_LOWER")) // 2 for total in totals]
        pads = starts + [total - start for total, start in zip(totals, starts, strict=True)]
    if pads[:rank] == pads[rank:] and all(2 * pad <= taps for pad, taps in zip(pads, kernel, strict=False)):
        return x, pads[:rank]
    return padded(x, pads, value), [0] * rank


def _convolve(x: Tensor, weights: Tensor, bias: Tensor | None = None, **given: Any) -> Tensor:
    x, padding = _evenly_padded(x, weights.shape[2:], given, 0)
    if x.dim() == 4:
        x = x.contiguous(memory_format=torch.channels_last)  # else oneDNN reorders it for every layer
    convolve = getattr(F, f"conv{x.dim() - 2}d")
    return convolve(
        x, weights, bias, given.get("strides", 1), padding, given.get("dilations", 1), given.get("group", 1)
    )


def _max_pool(x: Tensor, kernel_shape: Sequence[int], ceil_mode: int = 0, **given: Any) -> Tensor:
    x, padding = _evenly_padded(x, kernel_shape, given, -math.inf)
    pool = getattr(F, f"max_pool{x.dim() - 2}d")
    return pool(x, kernel_shape, given.get("strides", 1), padding, given.get("dilations", 1), bool(ceil_mode))


def _average_pool(x: Tensor, kernel_shape: Sequence[int], ceil_mode: int = 0, **given: Any) -> Tensor:
    def averaged(values: Tensor) -> Tensor:
        values, padding = _evenly_padded(values, kernel_shape, given, 0)
        pool = getattr(F, f"avg_pool{x.dim() - 2}d")
        return pool(values, kernel_shape, given.get("strides", 1), padding, bool(ceil_mode))

    return averaged(x) if given.get("count_include_pad") else averaged(x) / averaged(torch.ones_like(x[:1, :1]))


def _resize(x: Tensor, _: Tensor | None, scales: Tensor | None, sizes: Tensor | None = None, **given: Any) -> Tensor:
    placing, is_bilinear = given.get("coordinate_transformation_mode", "half_pixel"), given.get("mode") == "linear"
    if sizes is None or not is_bilinear or placing != "half_pixel" or given.get("antialias") or "axes" in given:
        raise ValueError("only a plain bilinear one, to given sizes, is known")
    return F.interpolate(x, sizes[2:].tolist(), mode="bilinear")


WINDOWS: dict[str, Operator] = {
    "Conv": _convolve,
    "Resize": _resize,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "GlobalAveragePool": lambda x: x.mean(tuple(range(2, x.dim())), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(tuple(range(2, x.dim())), keepdim=True),
}
