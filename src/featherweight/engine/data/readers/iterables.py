"""Any iterable of samples or batches, read once into a file so that its rows can be revisited."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.dataset import PairRows
from featherweight.engine.data.fitting import convert_rows
from featherweight.engine.data.labels import as_labels
from featherweight.engine.data.padding import IGNORED, MASK, stack_rows
from featherweight.engine.data.readers.items import Item, parse_item, to_numpy
from featherweight.engine.data.readers.request import Request
from featherweight.engine.data.readers.stored import StoredArray, scratch_file
from featherweight.engine.data.readers.text import TextRows, text_rows


def open_iterable(
    iterable: Iterable[object], request: Request, source: str, places: Sequence[str] = ()
) -> SpooledRows | TextRows | PairRows:
    """`places` say where each item is from, if that is a file or a line."""
    labels = _Labels(request, source, is_strict=bool(places))
    items = _items(iterable, labels, request, source, places)
    first = next(items, None)
    items = chain([first], items) if first else items
    if first is None or isinstance(first.inputs, dict):
        rows: SpooledRows | TextRows | PairRows = SpooledRows(items, request, source)
    else:
        columns: list[list[str]] = [[] for _ in first.inputs]
        for item in items:
            for column, texts in zip(columns, item.inputs, strict=True):
                column.extend(texts)
        rows = text_rows([column[: request.limit] for column in columns], None, request, source)
    rows.labels = labels.joined()
    return rows


def _items(
    iterable: Iterable[object], labels: _Labels, request: Request, source: str, places: Sequence[str]
) -> Iterator[Item]:
    count, form = 0, None
    for number, raw in enumerate(iterable):
        where = f"{places[number] if places else f'item {number}'} of {source}"
        item = replace(parse_item(raw, request, where), place=places[number] if places else None)
        found = "arrays" if isinstance(item.inputs, dict) else ("text", "pairs of texts")[len(item.inputs) - 1]
        found += " without labels" if item.label is None else " with labels"
        if found != (form := form or found):
            raise InputError(f"All items must have one form, but the first has {form} and {where} has {found}.")
        if item.size:
            labels.add(item, where)
            yield item
        count += item.size
        if request.limit is not None and count >= request.limit:
            return


class SpooledRows:
    def __init__(self, items: Iterable[Item], request: Request, source: str) -> None:
        self._specs, self._source = request.signature.inputs, source
        self.labels: np.ndarray | None = None
        # Items of one shape share a run, so the index stays small however many there are.
        self._runs: dict[str, list[tuple[int, StoredArray]]] = {}
        self._length = 0
        self.places: list[str] = []
        """Where each row is from, if its item says."""
        for spec in self._specs:
            with scratch_file(request.scratch) as file:
                self._runs[spec.name] = [(0, StoredArray(Path(file.name), 0, (0,), spec.dtype))]
        for item in items:
            assert isinstance(item.inputs, dict)
            for name, array in item.inputs.items():
                self._append(self._runs[name], array)
            self._length += item.size
            self.places += [item.place] * item.size if item.place else []
        self._length = min(self._length, request.limit or self._length)

    def _append(self, runs: list[tuple[int, StoredArray]], array: np.ndarray) -> None:
        start, last = runs[-1]
        with last.path.open("ab") as file:
            offset = file.tell()
            file.write(array.tobytes())
        if (last.shape[1:], last.dtype) == (array.shape[1:], array.dtype):
            shape = (last.shape[0] + len(array), *array.shape[1:])
            runs[-1] = (start, StoredArray(last.path, last.offset, shape, last.dtype))
        else:
            runs.append((self._length, StoredArray(last.path, offset, array.shape, array.dtype)))

    def __len__(self) -> int:
        return self._length

    def read(self, indices: Sequence[int]) -> Arrays:
        batch = {}
        for spec in self._specs:
            rows = [self._row(self._runs[spec.name], index) for index in indices]
            stacked = stack_rows(spec.name, rows, masked=MASK in self._runs)
            batch[spec.name] = convert_rows(spec, stacked, indices, self._source)
        return batch

    @staticmethod
    def _row(runs: list[tuple[int, StoredArray]], index: int) -> np.ndarray:
        start, stored = runs[bisect_right(runs, index, key=lambda run: run[0]) - 1]
        return stored.take([index - start])[0, ...]

    def describe(self, index: int) -> str:
        return self.places[index] if self.places else f"row {index}"


class _Labels:
    """Calibration loaders often carry placeholders or structures that no metric reads; those count as no labels."""

    def __init__(self, request: Request, source: str, *, is_strict: bool) -> None:
        """A file `is_strict`: its labels are there to be used, so the user is told if they cannot be."""
        self._request, self._source, self._is_strict = request, source, is_strict
        self._parts: list[np.ndarray] | None = []
        self._only_scalars_beside_batches = self._per_token = True

    def add(self, item: Item, where: str) -> None:
        if self._parts is None:
            return
        try:
            label = to_numpy(item.label, where).copy()  # a loader may reuse its buffer
        except InputError:
            label = np.array(None)
        if label.dtype.hasobject or not label.size or (label.size == 1 and item.size > 1):
            self._parts = None
            if item.label is not None:
                self._give_up(f"that of {where} is not one value or array per row")
            return
        self._only_scalars_beside_batches &= item.batched and label.ndim == 0
        if label.ndim == 0 or (item.size == 1 and (len(label) != 1 or (label.ndim > 1 and not item.batched))):
            label = label[np.newaxis]
        if len(label) != item.size:
            raise InputError(f"Expected one label per row, but {where} has {item.size} rows and {len(label)} labels.")
        mask = item.inputs.get(MASK) if isinstance(item.inputs, dict) else None
        self._per_token &= mask is not None and label.dtype.kind == "i" and np.atleast_2d(label).shape == mask.shape
        self._parts.append(label)

    def _give_up(self, reason: str) -> None:
        if self._is_strict:
            self._request.guesses.tell(f"Leaving out the labels of {self._source}: {reason}.")

    def joined(self) -> np.ndarray | None:
        if self._parts and self._per_token and (longest := max(part.shape[-1] for part in self._parts)) > 1:
            rows = map(np.atleast_2d, self._parts)
            self._parts = [np.pad(x, [(0, 0), (0, longest - x.shape[1])], constant_values=IGNORED) for x in rows]
        if not self._parts:
            return None
        if len({part.shape[1:] for part in self._parts}) > 1:
            self._give_up("they differ in shape")
            return None
        labels = np.concatenate(self._parts)[: self._request.limit]
        if self._only_scalars_beside_batches and not self._is_strict and (labels == labels[0]).all():
            return None
        return as_labels(labels, self._request, self._source)
