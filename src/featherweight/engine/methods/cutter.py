"""Cuts bundles to given widths, and repairs each reader by least squares against the original's activations."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from featherweight.engine.core.executor import Batches
from featherweight.engine.core.files import Scratch
from featherweight.engine.core.graph import Layer, unit_channels
from featherweight.engine.core.parallel import ordered_map
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Rewrite
from featherweight.engine.core.roles import Format
from featherweight.engine.core.signature import Arrays
from featherweight.engine.core.store import TensorStore
from featherweight.engine.core.window import Window
from featherweight.engine.data.output_spool import OutputSpool
from featherweight.engine.methods.cut_order import CutOrder, cut_order, widths
from featherweight.engine.methods.dial import Dial
from featherweight.engine.methods.input_summary import vectors_of
from featherweight.engine.methods.moments import Moments, solve

# For each bundle, from the whole stream.
_VECTORS = 32_000


@dataclass(frozen=True)
class _Study:
    """What the original showed of one bundle."""

    mean: np.ndarray
    covariance: np.ndarray
    """Both are of the channels that its reader takes."""
    order: CutOrder


class Cutter:
    def __init__(self, model: Format, batches: Batches, store: TensorStore, progress: Progress) -> None:
        self.model, self._batches, self._store, self._progress = model, batches, store, progress
        self.bundles = {bundle.name: bundle for bundle in model.graph.bundles() if len(widths(bundle)) > 1}
        self._scratch = Scratch()

    def order(self, name: str) -> CutOrder:
        return self._observed[0][name].order

    def dial(self, name: str) -> Dial:
        bundle, errors = self.bundles[name], lambda: self.order(name).errors
        return Dial(name, bundle.kind, bundle.layers, widths(bundle), errors, partial(self._tried, name))

    def cut(self, counts: Mapping[str, int]) -> Rewrite:
        """Without the repair, so it is good only for timing."""
        arrays = {f"{name}/kept": self.order(name).kept(count) for name, count in counts.items()}
        for name in (name for name, count in counts.items() if not count):
            layer, mean = self.model.graph.layers[name], self._observed[0][name].mean
            bias = layer.weights()[0] @ np.tile(mean, layer.taps) + _bias(layer)
            arrays[f"{name}/bias"] = self._outputs_kept(name, bias, counts).astype(np.float32)
        return Rewrite("cut", tensors=self._store.put(arrays))

    def repaired(self, counts: Mapping[str, int]) -> tuple[Rewrite, ...]:
        """Bundle by bundle, from what the cut model gives to what the original gave, so each mends those before it."""
        rewrite = self.cut(counts)
        model, fitted, names = self.model.rewritten([rewrite], self._store), Arrays(), list(self.bundles)
        first = min(map(names.index, counts))
        names = [name for name in names[first:] if name in model.graph.layers]
        with closing(Scratch()) as scratch:
            reached: OutputSpool | None = None
            for name in self._progress.track(names, "Repairing cuts", len(names)):
                arrays, reached = self._fit(model, name, counts, reached, scratch)
                fitted |= arrays
                model = model.rewritten([Rewrite("refit", tensors=self._store.put(arrays))], self._store)
        return (rewrite, Rewrite("refit", tensors=self._store.put(fitted))) if fitted else (rewrite,)

    def _tried(self, name: str, counts: Sequence[int], batches: Sequence[Arrays]) -> Iterator[Arrays]:
        layer = self.model.graph.layers[name]
        axis = 1 if layer.window else -1

        def with_stand_ins(count: int) -> Iterator[Arrays]:
            matrix, offset = self._stand_in(name, count)
            used = np.flatnonzero(matrix.any(1))
            matrix = matrix[used]
            for batch in batches:
                changed = np.tensordot(batch[layer.input].take(used, axis), matrix, (axis, 0)) + offset
                yield batch | {layer.input: np.ascontiguousarray(np.moveaxis(changed, -1, axis))}

        return self.model.stream(self.model.graph.outputs, (x for count in counts for x in with_stand_ins(count)))

    def _stand_in(self, name: str, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The matrix and the offset that replace the cut channels by their best guess from the kept ones."""
        study = self._observed[0][name]
        kept, matrix = unit_channels(study.order.kept(count), self.bundles[name].width), np.zeros_like(study.covariance)
        if count:
            matrix[kept] = solve(study.covariance[np.ix_(kept, kept)].astype(np.float64), study.covariance[kept])
        return matrix, (study.mean - study.mean @ matrix).astype(np.float32)

    def _fit(
        self, model: Format, name: str, counts: Mapping[str, int], reached: OutputSpool | None, scratch: Scratch
    ) -> tuple[Arrays, OutputSpool]:
        """Also returns the tensors from which the model can go on, so that the next bundle need not start afresh."""
        layer, result, moments = model.graph.layers[name], self.bundles[name].result, Moments()
        live = model.graph.live_at(name)
        batches = self._batches.read() if reached is None else map(dict.__or__, self._batches.read(), reached)

        def passed_on(stream: Iterable[Arrays]) -> Iterator[Arrays]:
            for index, (tensors, original) in enumerate(zip(stream, self._observed[1][name], strict=True)):
                wanted = self._outputs_kept(name, original[result], counts)
                missing = wanted - self._sample(tensors, result, layer, index)
                moments.add(self._sample(tensors, layer.input, layer, index, layer.window), missing)
                yield {tensor: tensors[tensor] for tensor in live}

        spool = OutputSpool(scratch.path, passed_on(model.stream([*live, result], batches)))
        if reached is not None:
            reached.delete()
        # The fit is of the change, so that too few rows leave the weights as they were.
        change, shift = moments.ridge()
        arrays = {f"{name}/weights": layer.weights() + change.T, f"{name}/bias": _bias(layer) + shift}
        return {key: values.astype(np.float32) for key, values in arrays.items()}, spool

    def _outputs_kept(self, layer: str, values: np.ndarray, counts: Mapping[str, int]) -> np.ndarray:
        """A bundle's reader may make the next one's channels."""
        for name, count in counts.items():
            if count and layer in (bundle := self.bundles[name]).makers:
                width = values.shape[-1] // bundle.units
                return values[..., unit_channels(self.order(name).kept(count), width)]
        return values

    def _sample(self, tensors: Arrays, name: str, layer: Layer, batch: int, window: Window | None = None) -> np.ndarray:
        """A layer's input and output give vectors at the same places, whichever model they come from."""
        window = window or layer.output_window
        quota = math.ceil(_VECTORS / self._batches.count)
        return vectors_of(tensors, name, window, 1, quota, np.random.default_rng(batch))[0]

    @cached_property
    def _observed(self) -> tuple[dict[str, _Study], dict[str, OutputSpool]]:
        """One pass of the original: each bundle's study, and samples of its result."""
        layers = {name: self.model.graph.layers[name] for name in self.bundles}
        moments = {name: Moments() for name in layers}
        results = {name: OutputSpool(self._scratch.path, ()) for name in layers}
        wanted = [tensor for name, layer in layers.items() for tensor in (layer.input, self.bundles[name].result)]
        stream = self.model.stream(wanted, self._batches.read())
        for index, tensors in enumerate(self._progress.track(stream, "Observing what to cut", self._batches.count)):
            for name, layer in layers.items():
                result = self.bundles[name].result
                moments[name].add(self._sample(tensors, layer.input, layer, index))
                results[name].extend([{result: self._sample(tensors, result, layer, index)}])

        def study(name: str) -> _Study:
            bundle, found = self.bundles[name], moments.pop(name)
            # A convolution's taps count as further outputs of each channel.
            weights, covariance = (
                layers[name].weights().reshape(-1, bundle.units * bundle.width).T,
                found.covariance()[0],
            )
            return _Study(
                found.mean, covariance.astype(np.float32), cut_order(covariance, weights, bundle.width, widths(bundle))
            )

        studies = self._progress.track(ordered_map(study, list(layers)), "Ranking units", len(layers))
        return dict(zip(layers, studies, strict=True)), results


def _bias(layer: Layer) -> np.ndarray:
    bias = layer.bias()
    return np.zeros(layer.shape[1], np.float32) if bias is None else bias
