"""Sparsity, histograms and scaling of arrays, and of any framework's tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from featherweight.config import checks
from featherweight.engine.data.readers.items import to_numpy

# The engine's histogram has bins of a power of two, so it cannot give these, which end at the largest value.
Histogram = tuple[np.ndarray, np.ndarray, float, float, float]
"""The counts, their edges, the least and the greatest value, and th: the edges run from -th to th."""

_MOST_BINS = 2**24


def compute_sparsity(tensor: Any) -> tuple[int, int, int]:
    """The number of elements, of zeros, and of the others."""
    values = _array(tensor, "tensor")
    others = int(np.count_nonzero(values))
    return values.size, values.size - others, others


def get_tensor_histogram(tensor_data: Any, bins: int = 2048) -> Histogram:
    """Over [-th, th], where th is the largest magnitude. Infinities and NaN are left out."""
    values = _finite(tensor_data, "tensor_data")
    if not values.size:
        raise checks.ArgumentError("Expected tensor_data to have a finite value, found none.")
    low, high = float(values.min()), float(values.max())
    reach = max(abs(low), abs(high))
    counts, edges = np.histogram(values, checks.whole(1)("bins", bins), (-reach, reach))
    return counts, edges, low, high, reach


def combine_histogram(old_hist: Histogram, arr: Any) -> Histogram:
    """A new histogram of both. Where `arr` reaches further, bins of the same width are added on each side."""
    old, edges, low, high, reach = old_hist
    values, old, reach = _finite(arr, "arr"), np.asarray(old), float(reach)
    low, high = float(values.min(initial=low)), float(values.max(initial=high))
    needed, width = float(np.abs(values).max(initial=0)), 2 * reach / len(old)
    if needed > reach and needed - reach >= width * _MOST_BINS / 2:
        # The old bins have no width, or too little to reach that far. At the new scale, all their values are near 0.
        centres = (np.arange(len(old)) + 0.5) * width - reach
        old, reach = np.histogram(centres, len(old), (-needed, needed), weights=old)[0], needed
    elif needed > reach:
        added = int((needed - reach) // width + 1)
        old, reach = np.pad(old, added), max(reach + added * width, needed)
    counts, edges = np.histogram(values, len(old), (-reach, reach))
    return old + counts, edges, low, high, reach


def dequantize_weight(weight_tensor: Any, min_filter_tensor: Any, max_filter_tensor: Any) -> np.ndarray:
    """The weights times (max - min) / 127. With a range for each channel of the last axis, floats change in place."""
    weights = _array(weight_tensor, "weight_tensor")
    low, high = (_array(x, "a range").astype(np.float64).ravel() for x in (min_filter_tensor, max_filter_tensor))
    if len(low) != len(high) or len(low) not in (1, *weights.shape[-1:]):
        raise checks.ArgumentError(
            f"Expected one range, or one for each channel of the last axis of {weights.shape}, "
            f"found {len(low)} minima and {len(high)} maxima."
        )
    if len(low) == 1:
        return weights * float((high[0] - low[0]) / 127)
    in_place = weights.dtype.kind == "f" and weights.flags.writeable
    return np.multiply(weights, (high - low) / 127, out=weights if in_place else None)


DequantizeWeight = dequantize_weight


def Dequantize(data: Any, scale_info: Sequence[Any]) -> np.ndarray:
    """`scale_info` is (operator name, min, max). A Relu's output has 255 steps over that range; others have 127."""
    if len(scale_info) < 3 or not isinstance(scale_info[0], str):
        raise checks.expected("scale_info", "(operator name, min, max)", scale_info)
    low, high = (_array(x, "a range").astype(np.float64) for x in scale_info[1:3])
    return np.asarray(_array(data, "data") * ((high - low) / (255 if "Relu" in scale_info[0] else 127)), np.float32)


def _array(tensor: Any, name: str) -> np.ndarray:
    values = tensor
    if getattr(tensor, "is_quantized", False):
        values = tensor.dequantize()
    elif "sparse" in str(getattr(tensor, "layout", "")):
        values = tensor.to_dense()
    elif hasattr(tensor, "numpy") and not hasattr(tensor, "asnumpy"):
        has_detach = hasattr(tensor, "detach") and hasattr(tensor, "cpu")
        values = tensor if has_detach else tensor.numpy()
    array = to_numpy(values, name)
    if array.dtype.kind in "OSU":
        raise checks.expected(name, "an array or a tensor of numbers", tensor)
    return array


def _finite(tensor: Any, name: str) -> np.ndarray:
    values = _array(tensor, name).astype(np.float64)
    return values[np.isfinite(values)]
