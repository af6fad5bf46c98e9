"""Runs a model on the scored rows, and gives its outputs the form that metrics read."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from featherweight.engine.core.errors import RuntimeFailure
from featherweight.engine.core.executor import Batches
from featherweight.engine.core.roles import Session
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.dataset import Batch, Dataset
from featherweight.engine.data.embeddings import embedding
from featherweight.engine.data.padding import as_long_as_labels, blank_padding

Sides = tuple[Batch, ...]
"""One batch, or those of the first and the second sides of pairs."""


class Answered(NamedTuple):
    outputs: Arrays
    labels: np.ndarray | None
    size: int


def batches_of_sides(dataset: Dataset, size: int) -> Batches:
    def read(first: int = 0) -> Iterator[Sides]:
        rest = dataset[first * size :]
        sides = [rest, rest.unpaired()[1::2]] if rest.has_pairs else [rest]
        return zip(*(side.batches(size) for side in sides), strict=True)

    return Batches(-(-len(dataset) // size), read, read)


@dataclass(frozen=True)
class Answerer:
    batch: int
    raw: bool
    """Whether the outputs are for a user's function, which gets them as they are."""

    def __call__(self, session: Session, sides: Sides) -> Arrays:
        """For pairs there is one output: the embeddings, as [pair, side, channel]."""
        batch = sides[0]
        if len(sides) > 1:
            names, vectors = zip(*(embedding(self._run(session, x), x.inputs) for x in sides), strict=True)
            return {names[0]: np.stack(vectors, axis=1)}
        outputs = self._run(session, batch)
        if self.raw:
            return outputs
        return as_long_as_labels(blank_padding(outputs, batch.inputs), batch.inputs, batch.labels)

    def _run(self, session: Session, batch: Batch) -> Arrays:
        try:
            return {name: np.asarray(value) for name, value in session.run(batch.inputs).items()}
        except RuntimeFailure:
            if batch.size == self.batch:
                raise
        # A model with a fixed batch size refuses the short last batch: fill it up, and drop the extra outputs.
        rows = np.arange(self.batch) % batch.size
        inputs = {name: x[rows] if x.shape[:1] == (batch.size,) else x for name, x in batch.inputs.items()}
        outputs = self._run(session, Batch(inputs, None, self.batch))
        return {name: x[: batch.size] if x.shape[:1] == (self.batch,) else x for name, x in outputs.items()}
