"""Splits a layer into two thin ones, through the directions in which its output varies most on the data.

That is reduced-rank regression: no other product of that rank is nearer to the layer on those rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice

import numpy as np

from featherweight.engine.core.executor import Batches
from featherweight.engine.core.graph import Layer
from featherweight.engine.core.parallel import ordered_map
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Rewrite
from featherweight.engine.core.roles import Format
from featherweight.engine.core.signature import Arrays
from featherweight.engine.core.store import TensorStore
from featherweight.engine.methods.dial import Dial
from featherweight.engine.methods.input_summary import vectors_of
from featherweight.engine.methods.moments import Moments

# Integer kernels work on 16 channels at a time, and two products must leave well less to do than the one.
_STEP, _MOST_RANKS, _MOST_WORK = 16, 24, 0.8
_VECTORS, _FEWEST_BATCHES = 8000, 32
# A layer is judged at the least rank that loses no more than this share of its output's variance.
_TOLERATED = 0.03


@dataclass(frozen=True)
class _Spectrum:
    mean: np.ndarray
    """Of the layer's output, with its bias."""
    basis: np.ndarray
    """[output channel, direction], the strongest first."""
    errors: dict[int, float]
    """By rank: the share of the variance that is lost."""


def ranks(layer: Layer) -> list[int]:
    """From the full one down."""
    _, outputs, inputs = layer.shape
    highest = int(_MOST_WORK * inputs * outputs / (inputs + outputs))
    step = _STEP * max(-(-highest // (_STEP * _MOST_RANKS)), 1)
    return [min(inputs, outputs), *range(highest // step * step, 0, -step)]


def work_left(layer: Layer, rank: int) -> float:
    return min(rank * sum(layer.shape[1:]) / layer.parameters, 1)


class Factorer:
    def __init__(
        self, model: Format, layers: Iterable[Layer], batches: Batches, store: TensorStore, progress: Progress
    ) -> None:
        self._model, self._batches, self._store, self._progress = model, batches, store, progress
        dense = (x for x in layers if x.observable and not x.in_body and x.shape[0] == 1 and len(ranks(x)) > 1)
        self.layers = {f"{layer.name}/rank": layer for layer in dense}

    def dial(self, name: str) -> Dial:
        layer = self.layers[name]
        output = next(node.outputs[0] for node in self._model.graph.nodes if node.name == layer.name)
        errors, tried = lambda: self._spectra[name].errors, partial(self._tried, name, output)
        return Dial(name, "ranks", (layer.name,), ranks(layer), errors, tried, (output,))

    def promise(self, name: str, for_speed: bool) -> float:
        """The work, or else the weights, that it can shed for little error."""
        layer, errors = self.layers[name], self._spectra[name].errors
        rank = min(rank for rank, error in errors.items() if error <= _TOLERATED)
        return (layer.work if for_speed else layer.parameters) * (1 - work_left(layer, rank))

    def factoring(self, counts: Mapping[str, int]) -> Rewrite:
        arrays = Arrays()
        for name, rank in counts.items():
            spectrum, layer = self._spectra[name], self.layers[name].name
            # Turned at random, the channels between the factors are alike in size, as their one quantizer needs.
            turn = np.linalg.qr(np.random.default_rng(0).normal(size=(rank, rank)))[0].astype(np.float32)
            arrays |= {f"{layer}/basis": spectrum.basis[:, :rank] @ turn, f"{layer}/mean": spectrum.mean}
        return Rewrite("factor", tensors=self._store.put(arrays))

    def _tried(self, name: str, output: str, counts: Sequence[int], batches: Sequence[Arrays]) -> Iterator[Arrays]:
        spectrum, axis = self._spectra[name], 1 if self.layers[name].window else -1

        def projected(batch: Arrays, basis: np.ndarray) -> Arrays:
            changed = (np.moveaxis(batch[output], axis, -1) - spectrum.mean) @ basis @ basis.T + spectrum.mean
            return batch | {output: np.ascontiguousarray(np.moveaxis(changed, -1, axis))}

        given = (projected(batch, spectrum.basis[:, :rank]) for rank in counts for batch in batches)
        return self._model.stream(self._model.graph.outputs, given)

    @cached_property
    def _spectra(self) -> dict[str, _Spectrum]:
        """Each layer is observed on its narrower side, and on only some of the batches if each has many vectors."""
        positions = sum(x.work for x in self.layers.values()) / sum(x.parameters for x in self.layers.values())
        enough = max(_FEWEST_BATCHES, min(_VECTORS / positions, self._batches.count / 2))
        step = max(int(self._batches.count / enough), 1)
        count, rng = -(-self._batches.count // step), np.random.default_rng(0)
        outputs = {node.name: node.outputs[0] for node in self._model.graph.nodes if node.outputs}
        sides = {name: x.input if _widens(x) else outputs[x.name] for name, x in self.layers.items()}
        moments = {name: Moments() for name in sides}
        stream = self._model.stream(list(sides.values()), islice(self._batches.read(), 0, None, step))
        for tensors in self._progress.track(stream, "Observing ranks", count):
            for name, layer in self.layers.items():
                window = layer.window if _widens(layer) else layer.output_window
                moments[name].add(vectors_of(tensors, sides[name], window, 1, math.ceil(_VECTORS / count), rng)[0])
        found = ordered_map(lambda name: _spectrum(self.layers[name], moments.pop(name)), sides)
        return dict(zip(sides, self._progress.track(found, "Finding ranks", len(sides)), strict=True))


def _widens(layer: Layer) -> bool:
    return layer.shape[1] > layer.shape[2]


def _spectrum(layer: Layer, moments: Moments) -> _Spectrum:
    covariance, mean, (full, *lower) = moments.covariance()[0].astype(np.float32), moments.mean, ranks(layer)
    if _widens(layer):
        weights, bias = layer.weights()[0], layer.bias()
        span, inner = np.linalg.qr(weights)
        covariance, mean = inner @ covariance @ inner.T, weights @ mean + (0 if bias is None else bias)
    variances, directions = np.linalg.eigh(covariance)
    basis = directions[:, ::-1][:, : lower[0]].copy()
    lost = np.cumsum(variances.clip(1e-30), dtype=np.float64)[::-1]
    errors = {full: 0.0} | {rank: float(lost[rank] / lost[0]) for rank in lower}
    return _Spectrum(mean.astype(np.float32), span @ basis if _widens(layer) else basis, errors)
