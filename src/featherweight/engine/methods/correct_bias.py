"""Bias correction: rounding shifts each output channel's mean, and the bias can shift it back."""

from __future__ import annotations

import numpy as np


def corrected_bias(
    bias: np.ndarray | None, weights: np.ndarray, rounded: np.ndarray, mean_input: np.ndarray
) -> np.ndarray:
    """The weights are [group, output channel, weight], and the mean input is [group, weight]."""
    shift = ((weights - rounded) @ mean_input[..., None].astype(np.float32)).ravel()
    return shift if bias is None else bias + shift
