"""Rows of named arrays, whether they are in memory or in a file."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data import fitting
from featherweight.engine.data.dataset import PairRows, Rows
from featherweight.engine.data.labels import as_labels
from featherweight.engine.data.readers.request import Request
from featherweight.engine.data.readers.stored import StoredArray

Column = np.ndarray | StoredArray


class ArrayRows:
    """`load` is called only for the names in use, so that other arrays in a file cost nothing."""

    def __init__(self, names: Collection[str], load: Callable[[str], Column], request: Request, source: str) -> None:
        self._specs, self._source = request.signature.inputs, source
        label = request.choose_label(names, source)
        inputs = request.choose_inputs([name for name in names if name != label], source)
        self._columns = {name: load(found) for name, found in inputs.items()}
        counts = {}
        for spec in self._specs:
            column, where = self._columns[spec.name], f"array '{inputs[spec.name]}' of {source}"
            if column.shape[:1] == (0,):
                raise InputError(f"{source} has no rows: its array '{inputs[spec.name]}' is empty.")
            fitting.check_shape(spec, column.shape, where)
            fitting.check_type(spec, column.dtype, where)
            if column.shape:
                counts[inputs[spec.name]] = column.shape[0]
        labels = None if label is None else load(label)
        if label is not None and labels is not None:
            counts[label] = labels.shape[0] if labels.shape else 1
        if len(set(counts.values())) > 1:
            found = ", ".join(f"'{name}' has {count}" for name, count in counts.items())
            raise InputError(f"The arrays of {source} must have the same number of rows, but {found}.")
        self._length = max(counts.values(), default=1)
        self.labels: np.ndarray | None = None
        if labels is not None:
            values = _take(labels, range(self._length))
            self.labels = as_labels(values, request.signature, request.preprocessor, source)

    def __len__(self) -> int:
        return self._length

    def read(self, indices: Sequence[int]) -> Arrays:
        return {
            spec.name: fitting.convert_rows(spec, _take(self._columns[spec.name], indices), indices, self._source)
            for spec in self._specs
        }

    def describe(self, index: int) -> str:
        return f"row {index}"


def open_arrays(names: Collection[str], load: Callable[[str], Column], request: Request, source: str) -> Rows:
    """Inputs of the shape [pairs, 2, ...] are pairs if there is one label for each. Stacked batches would have two."""
    load, label = cache(load), request.choose_label(names, source)
    inputs = request.choose_inputs([name for name in names if name != label], source)
    pairs = () if label is None else load(label).shape
    shapes = [(load(inputs[spec.name]).shape, spec.shape or ()) for spec in request.signature.inputs]
    if label is None or not all(len(x) == len(spec) + 1 and x[:2] == (*pairs, 2) and spec for x, spec in shapes):
        return ArrayRows(names, load, request, source)
    sides = {name: _unpaired(load(found)) for name, found in inputs.items()}
    scores = as_labels(_take(load(label), range(pairs[0])), request.signature, None, source)
    return PairRows(ArrayRows(sides, sides.__getitem__, Request(request.signature, request.scratch), source), scores)


def _unpaired(column: Column) -> Column:
    shape = 2 * column.shape[0], *column.shape[2:]
    return replace(column, shape=shape) if isinstance(column, StoredArray) else column.reshape(shape)


def _take(column: Column, indices: Sequence[int]) -> np.ndarray:
    if not column.shape:  # one value that every row shares
        return np.repeat(column.take([0]), len(indices))
    return column.take(indices) if isinstance(column, StoredArray) else column[list(indices)]
