"""Streams calibration batches through a model, and keeps summaries whose size does not depend on their number."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from featherweight.engine.core.executor import IN_PROCESS, Batches, Executor
from featherweight.engine.core.graph import Layer
from featherweight.engine.core.histogram import Histogram
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.roles import Format
from featherweight.engine.core.signature import Arrays
from featherweight.engine.methods.input_summary import InputSummary, View, vectors_of, view_of
from featherweight.engine.methods.observation import Observation, observe

# Vectors to take from the whole stream for a Gram matrix: at least, and per weight.
_GRAM_VECTORS, _GRAM_VECTORS_PER_WEIGHT = 4096, 3
# A pass may take this much, and as much again as the float weights or, if they are more, a share of them.
_GRAM_BYTES_PER_PASS, _WEIGHTS_MATCHED, _SHARE_OF_MORE = 200_000_000, 800_000_000, 0.35
_GRAM_CHUNK = 512


class Calibration:
    """Runs the model only when a summary is first asked for."""

    def __init__(self, model: Format, batches: Batches, progress: Progress, executor: Executor = IN_PROCESS) -> None:
        self._model, self._batches, self._progress, self._executor = model, batches, progress, executor

    def input_of(self, layer: Layer) -> InputSummary:
        return self._observed.inputs[view_of(layer)]

    def histogram(self, tensor: str) -> Histogram:
        return self._observed.histograms[tensor]

    @cached_property
    def _observed(self) -> Observation:
        with self._progress.task("Observing ranges", self._batches.count) as advance:
            return observe(self._model, self._batches, self._executor, advance)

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
            stream = self._model.stream([view[0] for view in views], self._batches.read())
            for tensors in self._progress.track(stream, "Observing correlations", self._batches.count):
                for total in sums.values():
                    total.add(tensors)
            for view, readers in views.items():
                gram = sums.pop(view).finish()
                yield from ((layer, gram) for layer in readers)


class _GramSum:
    def __init__(self, layer: Layer, batches: int) -> None:
        groups, _, width = layer.shape
        self._quota = math.ceil(max(_GRAM_VECTORS, _GRAM_VECTORS_PER_WEIGHT * width) / batches)
        self._layer, self._rng = layer, np.random.default_rng(0)
        self._sum = np.zeros((groups, width, width), np.float32)
        self._waiting: list[np.ndarray] = []

    def add(self, tensors: Arrays) -> None:
        if tensors[self._layer.input].size:
            found = vectors_of(tensors, *view_of(self._layer), self._quota, self._rng)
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
