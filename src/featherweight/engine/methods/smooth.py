"""SmoothQuant: moves the spread between an input's channels into the weights, which have a scale per output."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from featherweight.engine.core.graph import Layer
from featherweight.engine.core.rounding import weight_grid
from featherweight.engine.core.scheme import ACTIVATIONS, WEIGHTS
from featherweight.engine.core.signature import Arrays
from featherweight.engine.methods.calibration import Calibration
from featherweight.engine.methods.noise import relative_noise, some_channels

# How many times smaller the noise must get: barely if the scales fold away, by half if they cost a Mul.
_FREE_GAIN, _PAID_GAIN = 1.05, 2.0
# Channels that were almost silent in calibration may not stay so.
_QUIETEST = 1e-4


def smoothing_scales(
    layers: Sequence[Layer], calibration: Calibration, alphas: Sequence[float], *, only_folded: bool
) -> Arrays:
    """For each input that gains by it, its channels' divisors, under the name of a layer that reads it."""
    by_input = defaultdict(list)
    for layer in layers:
        # A Mul before a convolution would break a run of integer kernels.
        if layer.observable and (layer.rescales_freely or (layer.kind == "linear" and not only_folded)):
            by_input[layer.input, layer.kind].append(layer)
    found = {readers[0].name: _best_scales(readers, calibration, alphas) for readers in by_input.values()}
    return {name: scales for name, scales in found.items() if scales is not None}


def balancing_scales(input_sizes: np.ndarray, weight_sizes: np.ndarray, alpha: float) -> np.ndarray:
    """Divisors for an input's channels. At alpha 1 they even out the input, and at 0 the weights."""
    silent = input_sizes == 0
    input_sizes, weight_sizes = (np.maximum(sizes, _QUIETEST * sizes.max()) for sizes in (input_sizes, weight_sizes))
    scales = input_sizes**alpha / weight_sizes ** (1 - alpha)
    return np.where(silent, 1, scales / np.median(scales[~silent])).astype(np.float32)


def _best_scales(readers: list[Layer], calibration: Calibration, alphas: Sequence[float]) -> np.ndarray | None:
    summary = calibration.input_of(readers[0])
    weights = [layer.weights() for layer in readers]
    input_peaks = summary.peaks
    # An input's rounding error reaches the output through all its weights, so their norm counts, not their peak.
    weight_norms = np.sqrt(sum(layer.per_channel(matrix**2) for layer, matrix in zip(readers, weights, strict=True)))
    if not input_peaks.any() or not weight_norms.any():
        return None

    def noise(scales: np.ndarray) -> float:
        step, total = summary.spread(scales) / (ACTIVATIONS.highest - ACTIVATIONS.lowest), 0.0
        for layer, matrix in zip(readers, weights, strict=True):
            spread = layer.per_weight(scales)
            inputs, scaled = calibration.input_of(layer).samples / spread, some_channels(matrix) * spread
            rough = weight_grid(scaled, WEIGHTS, limit_pairs=True).simulate(scaled)
            total += relative_noise(inputs, scaled, np.rint(inputs / step) * step, rough)
        return total

    candidates = (balancing_scales(input_peaks, weight_norms, alpha) for alpha in alphas)
    least, best = min(((noise(scales), scales) for scales in candidates), key=lambda pair: pair[0])
    needed = _FREE_GAIN if readers[0].rescales_freely else _PAID_GAIN
    return best if least * needed < noise(np.ones_like(best)) else None
