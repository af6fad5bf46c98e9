"""One pass over the float model: applies AWQ, and predicts the harm of each layer's every scheme."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from featherweight.engine.core.arrays import Array, namespace, to_host
from featherweight.engine.core.decoder import Decoder, Sensitivity
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.scheme import Scheme
from featherweight.engine.methods.language.awq import awq_divisors
from featherweight.engine.methods.language.gram import Gram, shares
from featherweight.engine.methods.language.harm import Exposure, drawn
from featherweight.engine.methods.language.matrix import channel_costs

_SURVEYED_TOKENS = 8192


@dataclass(frozen=True)
class Methods:
    """The layers that each method applies to. Every layer has its clipping searched."""

    gptq: Collection[str] = ()
    awq: Collection[str] = ()


@dataclass
class Survey:
    token_weights: dict[tuple[str, ...], np.ndarray] = field(default_factory=dict)
    """For each group, how much each calibration token counts."""
    tables: dict[str, Gram] = field(default_factory=dict)
    """A table is rounded before the stages that tell what its errors cost, so that is kept from here."""
    harms: dict[str, dict[Scheme, float]] = field(default_factory=dict)
    rescaled: list[tuple[str, ...]] = field(default_factory=list)


def survey(
    decoder: Decoder, windows: np.ndarray, options: Mapping[str, Sequence[Scheme]], methods: Methods, progress: Progress
) -> Survey:
    """Each layer's options start with its coarsest."""
    with progress.task("Measuring what each layer matters", len(windows)) as advance:
        sensitivity = decoder.sensitivity(windows, advance)
    surveyor = _Surveyor(decoder, sensitivity, windows.size, options, methods)
    stream = decoder.stream(windows[: -(-_SURVEYED_TOKENS // windows.shape[1])], {})
    for stage in progress.track(decoder.stages[1:], "Weighing each layer's choices", len(decoder.stages) - 1):
        surveyor.groups, surveyor.divisors = {group[0]: group for group in stage.groups}, {}
        stream.advance(surveyor.visit)
        for group, divisors in surveyor.divisors.items():  # only now, since their inputs were computed before
            decoder.rescale(group, divisors)
            surveyor.found.rescaled.append(group)
    for name in decoder.stages[0].tables:
        if name in options and name not in surveyor.found.harms:
            surveyor.note(name, surveyor.expose(name, None), None)
    return surveyor.found


def survey_weights(decoder: Decoder, options: Mapping[str, Sequence[Scheme]]) -> Survey:
    """Without text to go by, a layer's harm is taken to be its relative error."""
    found = Survey()
    for name, schemes in options.items():
        weights = decoder.layers[name].weights()[0]
        rows = drawn(weights, np.ones(len(weights)))
        exposure = Exposure(rows, np.full(rows.shape[1], 1 / max(float(np.vdot(rows, rows)), 1e-30), np.float32))
        found.harms[name] = {scheme: exposure.harm(scheme) for scheme in schemes}
    return found


class _Surveyor:
    def __init__(
        self,
        decoder: Decoder,
        sensitivity: Sensitivity,
        tokens: int,
        options: Mapping[str, Sequence[Scheme]],
        methods: Methods,
    ) -> None:
        self._decoder, self._sensitivity, self._options, self._methods = decoder, sensitivity, options, methods
        self._tokens = tokens
        wanted = (group for stage in decoder.stages for group in stage.groups if any(x in methods.awq for x in group))
        self._rescalable = set(filter(decoder.can_rescale, wanted))
        self.found = Survey()
        self.groups: dict[str, tuple[str, ...]] = {}
        self.divisors: dict[tuple[str, ...], np.ndarray] = {}

    def visit(self, first: str, inputs: Array) -> None:
        group = self.groups.get(first, ())
        if not (names := [name for name in group if name in self._options]):
            return
        gradients = np.sum([self._sensitivity.tokens[name] for name in names], axis=0)
        # By the root: with the squares themselves, a few tokens would be all that the statistics know.
        self.found.token_weights[group] = shares(np.sqrt(gradients))
        weights = shares(np.sqrt(gradients[: len(inputs)]))
        gram, sample = Gram.of(first, inputs, weights), drawn(inputs, gradients[: len(inputs)])
        exposures = {name: self.expose(name, (gram, sample)) for name in names}
        divisors = None
        if group in self._rescalable:
            divisors = awq_divisors([(exposures[name], self._options[name][0]) for name in names])
        if divisors is not None:
            self.divisors[group] = divisors
        for name in names:
            self.note(name, exposures[name], divisors)

    def expose(self, name: str, seen: tuple[Gram, np.ndarray] | None) -> Exposure:
        """A tied matrix has both parts: as a product, whose inputs were `seen`, and as a table."""
        weights, sensitivity = self._decoder.layers[name].weights()[0], self._sensitivity
        rows = sensitivity.outputs.get(name, np.zeros(len(weights)))
        per_error = float(rows.sum()) / (2 * self._tokens)
        gram, inputs = (seen[0], seen[1] * per_error**0.5) if seen else (None, None)
        if name in sensitivity.columns:
            columns = namespace(weights).asarray(sensitivity.columns[name])
            matrix = columns / (2 * self._tokens) + (gram.matrix * per_error if gram else 0)
            gram = self.found.tables[name] = Gram(matrix)
            rows, per_error = rows + sensitivity.rows[name], 1.0
        costs = to_host(channel_costs(gram, weights.shape[1], feedback=name in self._methods.gptq))
        return Exposure(drawn(weights, rows), costs * per_error, inputs)

    def note(self, name: str, exposure: Exposure, divisors: np.ndarray | None) -> None:
        self.found.harms[name] = {scheme: exposure.harm(scheme, divisors) for scheme in self._options[name]}
