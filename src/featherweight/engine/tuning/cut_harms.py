"""How much each width of each bundle harms the model's outputs, when it alone is cut."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from featherweight.engine.core.progress import Progress
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.metrics import fidelity_db
from featherweight.engine.methods.cutter import Cutter

# Of the widths on offer, the places that are measured. The others follow from the error on the bundle's own output.
_MEASURED = 0.4, 0.7, 1.0
_RUINED_DB, _TINY = -30, 1e-30


def measure_cut_harms(
    cutter: Cutter, names: Collection[str], batches: Sequence[Arrays], progress: Progress
) -> dict[str, dict[int, float]]:
    """Output noise power over signal power. The model runs only from the bundle on, with its input changed."""
    model, graph, harms = cutter.model, cutter.model.graph, {}
    reference = [{name: found[name] for name in graph.outputs} for found in model.stream(graph.outputs, batches)]
    reached = list(batches)
    for name in progress.track(names, "Measuring each cut's harm", len(names)):
        live, errors = graph.live_at(name), cutter.order(name).errors
        stream = zip(batches, model.stream(live, reached), strict=True)
        reached = [batch | {tensor: found[tensor] for tensor in live} for batch, found in stream]
        counts = list(errors)[1:]
        counts = list(dict.fromkeys(counts[round(place * (len(counts) - 1))] for place in _MEASURED))
        outputs = model.stream(graph.outputs, _with_stand_ins(cutter, name, counts, reached))
        decibels = [
            fidelity_db([expected], [{x: found[x] for x in graph.outputs}], graph.output_parts)
            for expected, found in zip(reference * len(counts), outputs, strict=True)
        ]
        # Averaged in dB, since the noise of a few rows can drown that of all others.
        noise = 10 ** (-np.reshape(decibels, (len(counts), -1)).clip(_RUINED_DB).mean(1) / 10)
        harms[name] = _interpolated(errors, counts, np.maximum.accumulate(noise))
    return harms


def _with_stand_ins(cutter: Cutter, name: str, counts: Sequence[int], batches: Sequence[Arrays]) -> Iterator[Arrays]:
    layer = cutter.model.graph.layers[name]
    axis = 1 if layer.window else -1
    for count in counts:
        matrix, offset = cutter.stand_in(name, count)
        used = np.flatnonzero(matrix.any(1))
        for batch in batches:
            changed = np.tensordot(batch[layer.input].take(used, axis), matrix[used], (axis, 0)) + offset
            yield batch | {layer.input: np.ascontiguousarray(np.moveaxis(changed, -1, axis))}


def _interpolated(errors: dict[int, float], measured: Sequence[int], noise: np.ndarray) -> dict[int, float]:
    """The noise per unit of the bundle's own error changes slowly, so that is what is interpolated."""
    known = np.log([max(errors[count], _TINY) for count in measured])
    gains = np.log(np.maximum(noise, _TINY)) - known
    return {
        count: error * float(np.exp(np.interp(np.log(max(error, _TINY)), known, gains)))
        for count, error in errors.items()
    }
