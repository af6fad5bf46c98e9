"""Groups the rows that distillation may train on into batches that waste little work."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np

from featherweight.engine.core.signature import Arrays, Signature
from featherweight.engine.core.tuition import Lessons
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.data.padding import MASK, without_padding
from featherweight.engine.data.splicing import mostly_spliced

FEWEST_ROWS = 8
_READ_AT_ONCE = 256


def make_lessons(data: Dataset, signature: Signature, size: int, is_fixed: bool, barred: Iterable[Arrays]) -> Lessons:
    """`size` is the rows in a batch, on average unless it `is_fixed`. A row that is also in `barred` is left out."""
    known = {digest for batch in barred for digest in _digests(batch, signature)}
    groups = [np.arange(start, min(start + size, len(data))) for start in range(0, len(data), size)]
    if any(spec.name == MASK for spec in signature.inputs):
        lengths = token_counts(data)
        order = np.argsort(lengths, kind="stable")
        groups = [order[x] for x in groups] if is_fixed else _of_like_work(order, lengths[order], size)

    def read(index: int) -> Arrays | None:
        batch = next(data[groups[index]].batches(len(groups[index]))).inputs
        rows = np.flatnonzero([digest not in known for digest in _digests(batch, signature)])
        if not len(rows):
            return None
        rows = np.resize(rows, size) if is_fixed else rows
        return mostly_spliced(without_padding({name: values[rows] for name, values in batch.items()}, signature), index)

    return Lessons(len(groups), read, -(-FEWEST_ROWS // size))


def token_counts(data: Dataset) -> np.ndarray:
    return np.concatenate([x.inputs[MASK].reshape(x.size, -1).sum(1) for x in data.batches(_READ_AT_ONCE)])


def _of_like_work(order: np.ndarray, lengths: np.ndarray, size: int) -> list[np.ndarray]:
    """Short texts come in larger batches, since a step on few tokens is mostly the optimizer's time."""
    tokens = np.cumsum(lengths.clip(min=1))
    numbers = (tokens - 1) // (size * tokens[-1] / len(tokens))
    return np.split(order, np.flatnonzero(np.diff(numbers)) + 1)


def _digests(batch: Arrays, signature: Signature) -> Iterator[bytes]:
    """Of each row, whatever its padding."""
    for row in range(len(next(iter(batch.values())))):
        alone = without_padding({name: values[row : row + 1] for name, values in batch.items()}, signature)
        yield hashlib.sha256(b"".join(alone[name].tobytes() for name in sorted(alone))).digest()
