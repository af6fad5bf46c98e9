"""How much each width of each dial harms the model's outputs, when it alone is turned."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from featherweight.engine.core.graph import Graph
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.roles import Format
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.metrics import fidelity_db
from featherweight.engine.data.padding import blank_padding
from featherweight.engine.methods.dial import Dial

# Of the widths on offer, the places that are measured. The others follow from the error on the dial's own result.
_BUNDLE_PLACES, _PLACES = (0.4, 0.7, 1.0), {"tokens": (0.25, 0.7), "ranks": (0.5,)}
# A bundle before the last so many is measured at one place: it is dear to try, and is seldom cut deep.
_NEAR_THE_END, _EARLY_PLACES = 12, (0.3,)
_RUINED_DB, _EXACT_DB, _TINY = -30, 50, 1e-30


def measure_cut_harms(
    model: Format, dials: Sequence[Dial], batches: Sequence[Arrays], progress: Progress
) -> dict[str, dict[int, float]]:
    """Output noise power over signal power. The dials are in execution order, and the model runs only from each on.

    A place where tokens cannot even be shuffled without harm, as under a causal mask, is left out.
    """
    graph, harms = model.graph, {}
    reference = [_outputs(graph, found) for found in model.stream(graph.outputs, batches)]
    reached = list(batches)
    for index, dial in enumerate(progress.track(dials, "Measuring each cut's harm", len(dials))):
        ahead = [x for other in dials[index:] if other.layers[-1] == dial.layers[-1] for x in other.reads]
        live = graph.live_at(dial.layers[-1])
        reached = _with(batches, model.stream([*live, *ahead], reached), [*live, *ahead])
        given = _with(batches, reached, [*live, *dial.reads])
        if dial.kind == "tokens" and _decibels(graph, dial, dial.widths[:1], given[-1:], reference[-1:]) < _EXACT_DB:
            continue
        is_early = sum(other.kind not in _PLACES for other in dials[index:]) > _NEAR_THE_END
        lower, places = dial.widths[1:], _PLACES.get(dial.kind, _EARLY_PLACES if is_early else _BUNDLE_PLACES)
        counts = list(dict.fromkeys(lower[round(place * (len(lower) - 1))] for place in places))
        noise = 10 ** (-_decibels(graph, dial, counts, given, reference) / 10)
        harms[dial.name] = _interpolated(dial.errors(), counts, np.maximum.accumulate(noise))
    return harms


def _with(batches: Sequence[Arrays], found: Iterable[Arrays], names: Sequence[str]) -> list[Arrays]:
    return [batch | {name: tensors[name] for name in names} for batch, tensors in zip(batches, found, strict=True)]


def _decibels(
    graph: Graph, dial: Dial, counts: Sequence[int], batches: Sequence[Arrays], reference: list[Arrays]
) -> np.ndarray:
    """Averaged in dB, since the noise of a few rows can drown that of all others."""
    pairs = zip(reference * len(counts), dial.tried(counts, batches), strict=True)
    decibels = [fidelity_db([expected], [_outputs(graph, found)], graph.output_parts) for expected, found in pairs]
    return np.reshape(decibels, (len(counts), -1)).clip(_RUINED_DB).mean(1)


def _outputs(graph: Graph, tensors: Arrays) -> Arrays:
    return blank_padding({name: tensors[name] for name in graph.outputs}, tensors)


def _interpolated(errors: dict[int, float], measured: Sequence[int], noise: np.ndarray) -> dict[int, float]:
    """The noise per unit of the dial's own error changes slowly, so that is what is interpolated."""
    known = np.log([max(errors[count], _TINY) for count in measured])
    gains = np.log(np.maximum(noise, _TINY)) - known
    return {
        count: error * float(np.exp(np.interp(np.log(max(error, _TINY)), known, gains)))
        for count, error in errors.items()
    }
