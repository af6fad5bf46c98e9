"""Cross-layer equalization: gives a channel the same weight range in the layer that makes it and those that read it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from featherweight.engine.core.graph import Layer
from featherweight.engine.core.signature import Arrays

_MOST_SWEEPS = 10
_SETTLED = 0.02
_QUIETEST = 1e-4


def equalizing_scales(layers: Sequence[Layer]) -> Arrays:
    """For each tensor between two layers, its channels' divisors, under the name of a layer that reads it."""
    by_name = {layer.name: layer for layer in layers}
    readers = defaultdict(list)
    for layer in layers:
        if layer.upstream in by_name:
            readers[layer.upstream].append(layer)
    involved = {layer.name: layer for name, group in readers.items() for layer in (by_name[name], *group)}
    # [group, output channel, input channel]: the kernel's positions do not matter here.
    peaks = {name: np.abs(x.weights()).reshape(*x.shape[:2], x.taps, -1).max(2) for name, x in involved.items()}
    scales: Arrays = {}
    for _ in range(_MOST_SWEEPS):  # a layer in a chain is pulled from both sides
        moved = 0.0
        for name, group in readers.items():
            made = peaks[name].max(2).ravel()
            read = np.max([peaks[layer.name].max(1).ravel() for layer in group], axis=0)
            alive = (made > _QUIETEST * made.max()) & (read > _QUIETEST * read.max())
            step = np.sqrt(np.divide(made, read, out=np.ones_like(made), where=alive))
            peaks[name] /= step.reshape(*peaks[name].shape[:2], 1)
            for layer in group:
                peaks[layer.name] *= step.reshape(layer.shape[0], 1, -1)
            scales[group[0].name] = step * scales.get(group[0].name, 1)
            moved = max(moved, float(np.abs(np.log(step)).max()))
        if moved < _SETTLED:
            break
    return scales
