"""The error that quantization adds to one layer's own output, measured on sample inputs."""

from __future__ import annotations

import numpy as np


def relative_noise(
    inputs: np.ndarray, weights: np.ndarray, rough_inputs: np.ndarray, rough_weights: np.ndarray
) -> float:
    """Noise power over signal power. All four are [group, row, weight]."""
    exact = inputs @ weights.transpose(0, 2, 1)
    error = rough_inputs @ rough_weights.transpose(0, 2, 1) - exact
    return _power(error) / max(_power(exact), 1e-300)


def some_channels(weights: np.ndarray, at_most: int = 128) -> np.ndarray:
    """Evenly spaced output channels: enough to estimate an average over them."""
    return weights[:, :: -(-weights.shape[1] // at_most)]


def _power(values: np.ndarray) -> float:
    return float(np.square(values, dtype=np.float64).sum())
