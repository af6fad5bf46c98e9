"""Data passed from Python: arrays, data frames, data sets and loaders."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import chain, islice
from typing import Any

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.data.dataset import Rows
from featherweight.engine.data.readers.arrays import open_arrays
from featherweight.engine.data.readers.data_iter import with_plain_items
from featherweight.engine.data.readers.items import is_tensor, to_numpy
from featherweight.engine.data.readers.iterables import open_iterable
from featherweight.engine.data.readers.request import Request
from featherweight.engine.data.readers.table import Table, plain
from featherweight.engine.data.readers.tables import open_table
from featherweight.engine.data.readers.words import WORD_NAMES, open_records, word_column

_SOURCE = "the data"


def open_object(data: Any, request: Request) -> Rows:
    data = with_plain_items(data, request.signature)
    if hasattr(data, "to_dict") and hasattr(data, "columns"):  # iterating a data frame would give its column names
        records = data.to_dicts() if hasattr(type(data), "to_dicts") else data.to_dict("records")  # polars, or pandas
        has_arrays = records and not request.takes_text and any(getattr(x, "ndim", 0) for x in records[0].values())
        if not (has_arrays or (records and _has_words(records[0], request))):
            return open_table(Table.from_records(_SOURCE, records, range(1, len(data) + 1)), request)
        data = records
    if is_tensor(data):
        data = to_numpy(data, _SOURCE)
        data = data.tolist() if data.dtype.kind == "U" and request.takes_text else {"array": data}
    elif _is_inputs_and_labels(data, request):
        data = {"array": data[0], "label": data[1]}

    if isinstance(data, Mapping):
        if request.takes_text:
            data = {name: list(map(str, x)) if is_tensor(x) and _are_texts(x) else x for name, x in data.items()}
        if all(spec.name in data for spec in request.signature.inputs) or all(map(is_tensor, data.values())):
            arrays = {str(name): value for name, value in data.items()}
            return open_arrays(arrays, lambda name: to_numpy(arrays[name], f"'{name}'"), request, _SOURCE)
        data = [data]  # columns of text or images are one batch
    if isinstance(data, Iterable):
        return _open_items(data, request)
    if hasattr(data, "__getitem__") and hasattr(data, "__len__"):
        return _open_items((data[index] for index in range(len(data))), request)
    raise InputError(
        f"Data must be a path, an array, a dict of arrays or an iterable of samples, but is {type(data).__name__}."
    )


def _open_items(items: Iterable[Any], request: Request) -> Rows:
    if request.takes_words:
        first = list(islice(items := iter(items), 1))
        items = chain(first, items)
        if first and _has_words(first[0], request) and (column := word_column(first[0], request)):
            return open_records(list(enumerate(islice(items, request.limit), 1)), column, request, _SOURCE)
    return open_iterable(items, request, _SOURCE)


def _has_words(item: object, request: Request) -> bool:
    """Under another name, a list of strings is a batch of texts."""
    column = word_column(item, request) if request.takes_words and isinstance(item, Mapping) else None
    return column is not None and (plain(column) in WORD_NAMES or request.label_column is not None)


def _is_inputs_and_labels(data: object, request: Request) -> bool:
    """Whether it is scikit-learn's `(X, y)`, and not two batches."""
    if not (isinstance(data, tuple) and len(data) == 2):
        return False
    inputs, labels = data
    if request.takes_text and _are_texts(inputs):  # two plain lists of strings are two batches
        return _is_column(labels) and len(labels) == len(inputs) and (is_tensor(inputs) or not _are_texts(labels))
    return len(request.signature.inputs) == 1 and labels_each_row(inputs, labels)


def labels_each_row(inputs: Any, labels: Any) -> bool:
    return len(getattr(inputs, "shape", ())) > 1 and _is_column(labels) and len(labels) == inputs.shape[0]


def _is_column(values: Any) -> bool:
    if isinstance(values, list):
        return all(map(np.isscalar, values))
    return len(getattr(values, "shape", ())) == 1


def _are_texts(values: Any) -> bool:
    return _is_column(values) and all(isinstance(x, str) for x in values)
