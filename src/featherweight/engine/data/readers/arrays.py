"""Rows of named arrays, whether they are in memory or in a file."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from PIL import Image

from featherweight.engine.core import limits
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays, TensorSpec
from featherweight.engine.data import fitting
from featherweight.engine.data.dataset import PairRows, Rows
from featherweight.engine.data.fitting import listing
from featherweight.engine.data.labels import as_labels
from featherweight.engine.data.layout import in_model_layout
from featherweight.engine.data.readers.request import Request
from featherweight.engine.data.readers.stored import StoredArray
from featherweight.engine.data.reading import ImageOptions
from featherweight.engine.data.whole import batch_axis, is_one_per_row, one_per_row

Column = np.ndarray | StoredArray


class ArrayRows:
    """`load` is called only for the names in use, so that other arrays in a file cost nothing."""

    def __init__(self, names: Collection[str], load: Callable[[str], Column], request: Request, source: str) -> None:
        self._specs, self._source, self._request = request.signature.inputs, source, request
        label = request.choose_label(names, source)
        inputs = request.choose_inputs([name for name in names if name != label], source)
        self._columns = {name: load(found) for name, found in inputs.items()}
        self._encode = request.image_encoder(source) if self._are_raw_pixels() else None
        counts: dict[str, int] = {}
        for spec in sorted(self._specs, key=request.signature.takes_whole):
            column, where = self._columns[spec.name], f"array '{inputs[spec.name]}' of {source}"
            if request.signature.takes_whole(spec):
                column = self._columns[spec.name] = _with_rows(spec, column, max(counts.values(), default=None), where)
            if column.shape[:1] == (0,):
                raise InputError(f"{source} has no rows: its array '{inputs[spec.name]}' is empty.")
            if not (self._encode or request.signature.takes_whole(spec)):
                self._check(spec, column, where)
            if column.shape:
                counts[inputs[spec.name]] = column.shape[0]
        labels = None if label is None else load(label)
        if label is not None and labels is not None:
            counts[label] = labels.shape[0] if labels.shape else 1
        elif unused := [name for name in names if name not in inputs.values()]:
            request.guesses.tell(
                f"Found no labels in {source}. If one of {listing(unused)} has them, pass --label-column."
            )
        if len(set(counts.values())) > 1:
            found = ", ".join(f"'{name}' has {count}" for name, count in counts.items())
            raise InputError(f"The arrays of {source} must have the same number of rows, but {found}.")
        self._length = max(counts.values(), default=1)
        self.labels = None if labels is None else _labels(labels, request, source)

    def _are_raw_pixels(self) -> bool:
        """Bytes go the way of image files, if the user has said how."""
        column, *others = self._columns.values() or [np.zeros(())]
        is_picture = len(column.shape) == 3 or (len(column.shape) == 4 and {1, 3} & {column.shape[1], column.shape[3]})
        is_asked = replace(self._request.reading.images, layout=None) != ImageOptions()
        return bool(is_asked and is_picture and not others and column.dtype == np.uint8 and all(column.shape))

    def _check(self, spec: TensorSpec, column: Column, where: str) -> None:
        empty = np.broadcast_to(np.uint8(0), column.shape)
        shape = in_model_layout(spec, empty, self._request.reading.images.layout).shape
        fitting.check_shape(spec, shape, where)
        fitting.check_type(spec, column.dtype, where)
        if shape != column.shape:
            self._request.guesses.tell(f"Arranging the channels of {where}: {list(column.shape)} to {list(shape)}.")

    def __len__(self) -> int:
        return self._length

    def read(self, indices: Sequence[int]) -> Arrays:
        rows = {name: _take(column, indices) for name, column in self._columns.items()}
        if self._encode:
            return fitting.fit_encoded(self._encode(_pictures(*rows.values())), self._request.signature, self._source)
        layout = self._request.reading.images.layout
        return {
            spec.name: fitting.convert_rows(spec, in_model_layout(spec, rows[spec.name], layout), indices, self._source)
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
    if (
        label is None
        or any(map(request.signature.takes_whole, request.signature.inputs))
        or not all(len(x) == len(spec) + 1 and x[:2] == (*pairs, 2) and spec for x, spec in shapes)
    ):
        return ArrayRows(names, load, request, source)
    sides = {name: _unpaired(load(found)) for name, found in inputs.items()}
    plain = Request(request.signature, request.scratch)
    return PairRows(ArrayRows(sides, sides.__getitem__, plain, source), _labels(load(label), plain, source))


def _with_rows(spec: TensorSpec, column: Column, rows: int | None, source: str) -> Column:
    fitting.check_type(spec, column.dtype, source)
    if is_one_per_row(spec, column.shape) and (column.shape[0] != 1 or rows is None):
        return column
    if isinstance(column, StoredArray):
        limits.ROW_BYTES.check(math.prod(column.shape) * column.dtype.itemsize, source)
        column = column.whole()
    if rows is None:
        axis = batch_axis(spec)
        rows = column.shape[axis] if axis and axis < column.ndim else 1
    return one_per_row(spec, column, rows, source)


def _labels(column: Column, request: Request, source: str) -> np.ndarray:
    values = math.prod(column.shape) * max(column.dtype.itemsize // 8, 1)  # a long name counts as several
    limits.LABEL_VALUES.check(values, f"The array of labels of {source}")
    return as_labels(
        np.atleast_1d(column.whole() if isinstance(column, StoredArray) else column.copy()), request, source
    )


def _pictures(rows: np.ndarray) -> list[Image.Image]:
    if rows.ndim == 4 and rows.shape[3] not in (1, 3):
        rows = np.moveaxis(rows, 1, 3)
    return [Image.fromarray(row[..., 0] if row.shape[2:] == (1,) else row).convert("RGB") for row in rows]


def _unpaired(column: Column) -> Column:
    shape = 2 * column.shape[0], *column.shape[2:]
    return replace(column, shape=shape) if isinstance(column, StoredArray) else column.reshape(shape)


def _take(column: Column, indices: Sequence[int]) -> np.ndarray:
    if not column.shape:  # one value that every row shares
        return np.repeat(column.take([0]), len(indices))
    return column.take(indices) if isinstance(column, StoredArray) else column[list(indices)]
