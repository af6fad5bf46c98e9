"""How many tokens go on from each place where they can be merged, in percent of the original's."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from featherweight.engine.core.graph import Merge
from featherweight.engine.core.recipe import Rewrite
from featherweight.engine.core.roles import Format
from featherweight.engine.core.signature import Arrays
from featherweight.engine.core.store import TensorStore
from featherweight.engine.methods.dial import Dial

PERCENTS = list(range(100, 0, -5))


def merging(percents: Mapping[str, int], store: TensorStore) -> Rewrite:
    return Rewrite("merge_tokens", tensors=store.put({name: _share(percent) for name, percent in percents.items()}))


def token_dial(model: Format, merge: Merge, store: TensorStore) -> Dial:
    def tried(percents: Sequence[int], batches: Sequence[Arrays]) -> Iterator[Arrays]:
        """The share is a tensor of the rewritten model, so one session serves them all."""
        merged = model.rewritten([merging({merge.name: 100}, store)], store)
        given = (batch | {merge.name: _share(percent)} for percent in percents for batch in batches)
        return merged.stream(model.graph.outputs, given)

    errors = {percent: math.log(100 / percent) ** 2 for percent in PERCENTS}
    return Dial(merge.name, "tokens", (merge.layer,), PERCENTS, errors.copy, tried, merge.reads)


def _share(percent: int) -> np.ndarray:
    return np.array(percent / 100, np.float32)
