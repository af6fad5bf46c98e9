"""Rounds a whole model, a stage at a time, so that each layer can make up for the errors of those before it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from featherweight.engine.core.arrays import Array, namespace
from featherweight.engine.core.decoder import Decoder, Stage, Stream
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.scheme import Scheme
from featherweight.engine.core.store import TensorStore
from featherweight.engine.methods.language.gram import Gram, weighted_products
from featherweight.engine.methods.language.matrix import round_matrix
from featherweight.engine.methods.language.survey import Methods, Survey

# Of each channel's power: always, and for each input per token.
_LEAST_DAMPING, _DAMPING_PER_INPUT = 0.01, 1.0


@dataclass
class Rounding:
    keys: dict[str, str] = field(default_factory=dict)
    """For each layer, where the store has its arrays."""
    noise: dict[str, float] = field(default_factory=dict)
    """In a layer's output on the same inputs, over the signal."""
    singular: list[str] = field(default_factory=list)
    """The layers whose inputs did not span their channels."""


@dataclass
class Sweep:
    decoder: Decoder
    windows: np.ndarray | None
    """Without any, weights go to their nearest levels."""
    survey: Survey
    methods: Methods
    store: TensorStore

    def run(self, schemes: Mapping[str, Scheme], progress: Progress) -> Rounding:
        """Layers without a scheme stay in float."""
        self._schemes, self._found = schemes, Rounding()
        if self.windows is None:
            for name in progress.track(schemes, "Rounding", len(schemes)):
                self._round(name, None)
            return self._found
        front, *stages = self.decoder.stages
        with progress.task("Rounding block by block", len(stages)) as advance:
            tables = {name: self._round(name, self.survey.tables.get(name)) for name in front.tables if name in schemes}
            rough = self.decoder.stream(self.windows, tables)
            exact = self.decoder.stream(self.windows, {}) if self.methods.gptq else None
            del tables
            for stage in stages:
                self._stage(stage, rough, exact)
                advance(1)
        return self._found

    def _stage(self, stage: Stage, rough: Stream, exact: Stream | None) -> None:
        todo = {name for group in stage.groups for name in group if name in self._schemes} - set(self._found.keys)
        groups = {group[0]: group for group in stage.groups if todo.intersection(group)}
        exact_inputs: dict[str, Array] = {}
        ready: dict[str, Array] = {}
        closing: list[Array] = []

        def remember(name: str, inputs: Array) -> None:
            if name in groups and name != stage.closing:
                exact_inputs[name] = namespace(inputs).copy(inputs)

        def visit(name: str, inputs: Array) -> Array | None:
            if name in groups and name == stage.closing and name in self.methods.gptq:
                closing.append(inputs)
            elif name in groups:
                names = [x for x in groups[name] if x in todo]
                ready.update(self._group(groups[name], names, inputs, exact_inputs.pop(name, None)))
            return ready.pop(name, None)

        if exact:
            exact.advance(remember)
        rough.advance(visit)
        if exact and stage.closing and closing:
            self._close(stage.closing, closing[0], rough.states, exact.states)

    def _group(
        self, group: tuple[str, ...], names: list[str], inputs: Array, exact_inputs: Array | None
    ) -> dict[str, Array]:
        """Under GPTQ the aim is the float layer's output on its float inputs, from the inputs that it really gets."""
        token_weights = self.survey.token_weights[group]
        gram, drift = self._gram(names, inputs, token_weights), None
        if exact_inputs is not None and any(name in self.methods.gptq for name in names):
            drift = gram.correction(weighted_products(inputs, exact_inputs, inputs, token_weights), _damping(inputs))
        return {
            name: self._round(name, gram, self._weights(name) @ drift)
            if drift is not None and name in self.methods.gptq
            else self._round(name, gram)
            for name in names
        }

    def _close(self, name: str, inputs: Array, states: Array, exact_states: Array) -> None:
        """This layer can also undo errors that went round it. It has just run in float, so the states are mended."""
        token_weights = self.survey.token_weights[name,]
        gram = self._gram([name], inputs, token_weights)
        correction = gram.correction(weighted_products(inputs, exact_states, states, token_weights), _damping(inputs))
        states += inputs @ (self._round(name, gram, correction) - self._weights(name)).T

    def _gram(self, names: list[str], inputs: Array, token_weights: np.ndarray) -> Gram:
        gram = Gram.of(names[0], inputs, token_weights)
        if (solved := [name for name in names if name in self.methods.gptq]) and gram.is_singular:
            self._found.singular += solved
        return gram

    def _round(self, name: str, gram: Gram | None, correction: Array | None = None) -> Array:
        weights = self._weights(name)
        wanted = (
            weights if correction is None else namespace(weights).where(weights == 0, weights, weights + correction)
        )
        grouped = round_matrix(wanted, self._schemes[name], gram, feedback=name in self.methods.gptq)
        rounded = grouped.dequantize()
        self._found.keys[name] = self.store.put(grouped.arrays)
        self._found.noise[name] = _noise(wanted, rounded, gram)
        return rounded

    def _weights(self, name: str) -> Array:
        return self.decoder.layers[name].weights()[0]


def _damping(inputs: Array) -> float:
    return _LEAST_DAMPING + _DAMPING_PER_INPUT * inputs.shape[1] / len(inputs)


def _noise(wanted: Array, rounded: Array, gram: Gram | None) -> float:
    some = slice(None, None, -(-len(wanted) // 64))
    noise, signal = (
        float(namespace(rows).vdot(rows, rows if gram is None else rows @ gram.matrix))
        for rows in (rounded[some] - wanted[some], wanted[some])
    )
    return max(noise, 0) / max(signal, 1e-30)
