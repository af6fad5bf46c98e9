"""One pass of the calibration batches through a model. It may be done in shards, and comes to the same."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from featherweight.engine.core.executor import Batches, Executor, Shard, Task
from featherweight.engine.core.histogram import Histogram
from featherweight.engine.core.placement import place
from featherweight.engine.core.progress import Advance
from featherweight.engine.core.roles import Format
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.padding import MASK
from featherweight.engine.methods.input_summary import InputSummary, View, view_of

_COUNTED = 4_000_000

Extent = tuple[int, int, int]
"""A batch's real tokens, its tokens with their padding, and its rows."""
Populations = Mapping[View, Sequence[int]]

_extents: WeakKeyDictionary[Batches, list[Extent]] = WeakKeyDictionary()


@dataclass
class Observation:
    inputs: dict[View, InputSummary]
    histograms: dict[str, Histogram]
    assumed: Populations = field(default_factory=dict)
    """Those of the batches before its shard."""

    @property
    def populations(self) -> Populations:
        return {view: summary.populations for view, summary in self.inputs.items()}


@dataclass(frozen=True)
class _Watch:
    """The work on one shard.

    Which vectors a batch gives to a summary depends on how many the earlier batches had. A shard guesses that from
    their extents, unless it is `known`.
    """

    widths: Mapping[View, int]
    tensors: Sequence[str]
    count: int
    """Of the batches in all shards."""
    earlier: Sequence[Extent] = ()
    known: Populations | None = None

    def __call__(self, model: Format, batches: Iterable[Arrays]) -> Iterator[Observation | None]:
        """Yields None after each batch, and then what it saw."""
        seen = Observation(self._summaries(), {tensor: Histogram() for tensor in self.tensors})
        for tensors in model.stream(self.tensors, batches):
            if self.earlier and not seen.assumed:
                seen.assumed = self.known or self._guess(tensors)
                for view, summary in seen.inputs.items():
                    summary.skip(seen.assumed[view])
            for name, histogram in seen.histograms.items():
                histogram.add(tensors[name], _COUNTED // self.count + 1)
            for summary in seen.inputs.values():
                summary.add(tensors)
            yield None
        yield seen

    def _summaries(self) -> dict[View, InputSummary]:
        return {view: InputSummary(view, width, self.count) for view, width in self.widths.items()}

    def _guess(self, tensors: Arrays) -> Populations:
        own, guessed = _extent(tensors), {}
        for view, summary in self._summaries().items():
            summary.add(tensors)
            population = summary.populations[0]
            axis = own.index(population) if population and population in own else -1
            guessed[view] = [population * extent[axis] // own[axis] for extent in self.earlier]
        return guessed


def observe(model: Format, batches: Batches, executor: Executor, advance: Advance) -> Observation:
    layers = [layer for layer in model.graph.layers.values() if layer.observable]
    # With fewer static layers, the quantized tensors are a subset of these.
    tensors = list(place(model.graph, {layer.name for layer in layers}).quantizer)
    watch = _Watch({view_of(layer): layer.shape[2] for layer in layers}, tensors, batches.count)
    shards = executor.shards(batches, few=True)
    if len(shards) > 1 and batches not in _extents:
        _extents[batches] = list(map(_extent, batches.read()))
    watches = {shard: replace(watch, earlier=_extents.get(batches, [])[: shard.start]) for shard in shards}
    parts = _watched(model, watches, executor, advance)

    again, before = {}, dict[View, list[int]]()
    for shard, part in parts.items():
        if part.assumed != before:
            again[shard] = replace(watches[shard], known=before)
        before = {view: [*before.get(view, ()), *found] for view, found in part.populations.items()}
    whole, *rest = (parts | _watched(model, again, executor, lambda _: advance(0))).values()
    for part in rest:
        for view, summary in whole.inputs.items():
            summary.merge(part.inputs[view])
        for name, histogram in whole.histograms.items():
            histogram.merge(part.histograms[name])
    return whole


def _watched(
    model: Format, watches: Mapping[Shard, _Watch], executor: Executor, advance: Advance
) -> dict[Shard, Observation]:
    parts, tasks = {}, (Task(watch, model, shard, any_cpu=True) for shard, watch in watches.items())
    with closing(executor.map(tasks, advance)) as outcomes:
        for shard, outcome in zip(watches, outcomes, strict=True):
            for seen in outcome.results:
                if seen is None:
                    advance(1)
                else:
                    parts[shard] = seen
    return parts


def _extent(batch: Arrays) -> Extent:
    first, mask = next(iter(batch.values())), batch.get(MASK)
    rows = max(len(first), 1) if first.ndim else 1
    return (0, 0, rows) if mask is None else (int((mask == 1).sum()), mask.size, rows)
