"""Streams calibration batches through a model, and keeps summaries whose size does not depend on their number."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from featherweight.engine.core.graph import Layer
from featherweight.engine.core.histogram import Histogram
from featherweight.engine.core.placement import place
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.roles import Format
from featherweight.engine.core.signature import Arrays
from featherweight.engine.core.window import Window
from featherweight.engine.data.padding import real_tokens

_SAMPLES, _BATCH_RANGES = 256, 48
# Vectors to take from the whole stream, for a mean and (at least, or per weight) for a Gram matrix.
_MEAN_VECTORS, _GRAM_VECTORS, _GRAM_VECTORS_PER_WEIGHT = 4096, 4096, 3
_COUNTED = 4_000_000
# A pass may take this much, and as much again as the float weights or, if they are more, a share of them.
_GRAM_BYTES_PER_PASS, _WEIGHTS_MATCHED, _SHARE_OF_MORE = 200_000_000, 800_000_000, 0.35
_GRAM_CHUNK = 512

# Layers with the same view read the same vectors.
View = tuple[str, Window | None, int]


@dataclass(frozen=True)
class Batches:
    count: int
    read: Callable[[], Iterable[Arrays]]


class InputSummary:
    """What one layer's input is like. Vectors are [group, vector, weight], as the layer's weights are."""

    def __init__(self, layer: Layer, batches: int) -> None:
        groups, _, width = layer.shape
        self._layer, self._batches = layer, batches
        self._rng = np.random.default_rng(0)
        self.low, self.high = np.zeros((2, groups * width // layer.taps), np.float32)
        """Per channel."""
        self._peak_powers, self._added = np.zeros(len(self.low)), 0
        self._batch_ranges: list[tuple[np.ndarray, np.ndarray]] = []
        self._total, self._count = np.zeros((groups, width)), 0
        self._samples = np.empty((groups, _SAMPLES, width), np.float32)
        self._ranges = np.empty((2, _SAMPLES, 1), np.float32)
        self._kept = 0

    @property
    def peaks(self) -> np.ndarray:
        """Each channel's largest magnitude in a batch: a fourth-power mean, which one freak batch cannot set."""
        return (self._peak_powers / max(self._added, 1)) ** 0.25

    def spread(self, divisors: np.ndarray) -> float:
        """The width of the range that a quantizer would have, if the channels were divided so."""
        ranges = [(self.low, self.high)] if self._layer.window else self._batch_ranges
        widths = [max((high / divisors).max(), 0) - min((low / divisors).min(), 0) for low, high in ranges]
        return float(np.mean(np.power(widths, 4, dtype=np.float64)) ** 0.25) or 1.0

    @property
    def mean(self) -> np.ndarray:
        return self._total / max(self._count, 1)

    @property
    def samples(self) -> np.ndarray:
        return self._samples[:, : self._kept]

    @property
    def sample_ranges(self) -> np.ndarray:
        """The lows and the highs of the batches that the samples came from, as dynamic quantization sees them."""
        return self._ranges[:, : self._kept]

    def add(self, tensors: Arrays) -> None:
        tensor = tensors[self._layer.input]
        if not tensor.size:
            return
        channel = 1 if self._layer.window else tensor.ndim - 1
        others = tuple(axis for axis in range(tensor.ndim) if axis != channel)
        low, high = tensor.min(others), tensor.max(others)
        if not np.isfinite(high - low).all():
            return
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        self._peak_powers += np.maximum(high, -low).astype(np.float64) ** 4
        self._added += 1
        if len(self._batch_ranges) < _BATCH_RANGES:
            self._batch_ranges.append((low, high))
        found = _vectors(self._layer, tensors, math.ceil(_MEAN_VECTORS / self._batches), self._rng)
        self._total += found.sum(1)
        self._count += found.shape[1]
        count = min(math.ceil(_SAMPLES / self._batches), found.shape[1], _SAMPLES - self._kept)
        new = slice(self._kept, self._kept + count)
        self._samples[:, new] = found[:, self._rng.choice(found.shape[1], count, replace=False)]
        self._ranges[0, new], self._ranges[1, new] = low.min(), high.max()
        self._kept += count


def _vectors(layer: Layer, tensors: Arrays, at_most: int, rng: np.random.Generator) -> np.ndarray:
    return vectors_of(tensors, layer.input, layer.window, layer.shape[0], at_most, rng)


def vectors_of(
    tensors: Arrays, name: str, window: Window | None, groups: int, at_most: int, rng: np.random.Generator
) -> np.ndarray:
    """Padding counts towards ranges, since it shares them, but its own error does not matter."""
    tensor = tensors[name]
    if window:
        return window.patches(tensor, groups, at_most, rng)
    rows = real_tokens(tensor, tensors).reshape(-1, tensor.shape[-1])
    return rows[None] if len(rows) <= at_most else rows[None, rng.choice(len(rows), at_most, replace=False)]


def view_of(layer: Layer) -> View:
    return layer.input, layer.window, layer.shape[0]


class Calibration:
    """Runs the model only when a summary is first asked for."""

    def __init__(self, model: Format, batches: Batches, progress: Progress) -> None:
        self._model, self._batches, self._progress = model, batches, progress

    def input_of(self, layer: Layer) -> InputSummary:
        return self._observed[0][view_of(layer)]

    def histogram(self, tensor: str) -> Histogram:
        return self._observed[1][tensor]

    @cached_property
    def _observed(self) -> tuple[dict[View, InputSummary], dict[str, Histogram]]:
        graph = self._model.graph
        layers = [layer for layer in graph.layers.values() if layer.observable]
        inputs = {view_of(layer): InputSummary(layer, self._batches.count) for layer in layers}
        # With fewer static layers, the quantized tensors are a subset of these.
        histograms = {tensor: Histogram() for tensor in place(graph, {layer.name for layer in layers}).quantizer}
        for tensors in self._stream(list(histograms), "Observing ranges"):
            for name, histogram in histograms.items():
                histogram.add(tensors[name], _COUNTED // self._batches.count + 1)
            for summary in inputs.values():
                summary.add(tensors)
        return inputs, histograms

    def grams(self, layers: Sequence[Layer]) -> Iterator[tuple[Layer, np.ndarray]]:
        """Each layer's sum of x xᵀ. They are large, so they are gathered a few at a time and not kept."""
        passes: list[dict[View, list[Layer]]] = []
        room, weights = 0, 4 * sum(layer.parameters for layer in self._model.graph.layers.values())
        for layer in layers:
            if not passes or view_of(layer) not in passes[-1]:
                size = 4 * layer.shape[0] * layer.shape[2] * (layer.shape[2] + _GRAM_CHUNK)
                if size > room:
                    passes.append({})
                    room = _GRAM_BYTES_PER_PASS + max(min(weights, _WEIGHTS_MATCHED), int(_SHARE_OF_MORE * weights))
                room -= size
            passes[-1].setdefault(view_of(layer), []).append(layer)
        for views in passes:
            sums = {view: _GramSum(readers[0], self._batches.count) for view, readers in views.items()}
            for tensors in self._stream([view[0] for view in views], "Observing correlations"):
                for total in sums.values():
                    total.add(tensors)
            for view, readers in views.items():
                gram = sums.pop(view).finish()
                yield from ((layer, gram) for layer in readers)

    def _stream(self, tensors: list[str], description: str) -> Iterator[Arrays]:
        return self._progress.track(self._model.stream(tensors, self._batches.read()), description, self._batches.count)


class _GramSum:
    def __init__(self, layer: Layer, batches: int) -> None:
        groups, _, width = layer.shape
        self._quota = math.ceil(max(_GRAM_VECTORS, _GRAM_VECTORS_PER_WEIGHT * width) / batches)
        self._layer, self._rng = layer, np.random.default_rng(0)
        self._sum = np.zeros((groups, width, width), np.float32)
        self._waiting: list[np.ndarray] = []

    def add(self, tensors: Arrays) -> None:
        if tensors[self._layer.input].size:
            found = _vectors(self._layer, tensors, self._quota, self._rng)
            self._waiting += [found] if np.isfinite(found).all() else []
        # A product of a few vectors would spend its time on passing over the sum.
        if sum(part.shape[1] for part in self._waiting) >= _GRAM_CHUNK:
            self.finish()

    def finish(self) -> np.ndarray:
        if self._waiting:
            stacked = np.concatenate(self._waiting, axis=1)
            self._sum += stacked.transpose(0, 2, 1) @ stacked
            self._waiting = []
        return self._sum
