"""Feeds a table's columns straight to a model that needs no preprocessing."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays, TensorSpec
from featherweight.engine.data.fitting import listing
from featherweight.engine.data.readers.numbers import parse_number
from featherweight.engine.data.readers.request import Request
from featherweight.engine.data.readers.table import Table, matching


def feature_columns(table: Table, label: str | None, request: Request) -> list[str]:
    """Those that feed the model, where neither the user nor the inputs' names say. A second table follows the first."""
    offered = table.others([label])
    usable = [name for name in offered if request.takes_strings or not _is_remark(table, name, label)]
    if offered and not usable:
        request.text_encoder(table.source)  # refuses, and says where a tokenizer comes from
    if as_before := matching(request.guesses.columns, offered):
        return as_before
    _groups(table, usable, request.signature.inputs, [name for name in offered if name not in usable])
    request.guesses.columns = usable
    if len(usable) > 1:
        request.guesses.tell(
            f"Feeding the model the columns {listing(usable)} of {table.source}, in this order. "
            "--input-columns changes that."
        )
    return usable


def _is_remark(table: Table, name: str, label: str | None) -> bool:
    """Text that a numeric model cannot use. Single words may be the labels, unless those are known."""
    return not table.is_numeric(name) and (label is not None or any(" " in cell for cell in table.columns[name]))


def feature_arrays(table: Table, names: Sequence[str], request: Request) -> Arrays:
    groups = dict(zip(request.signature.inputs, _groups(table, names, request.signature.inputs), strict=True))
    numeric = [name for spec, group in groups.items() if spec.dtype.kind not in "OU" for name in group]
    mark = table.decimal_mark(numeric, request.reading.decimal)
    return {
        spec.name: np.stack([_values(table, name, spec, mark) for name in group], axis=1).reshape(
            len(table.lines), *(_shape(spec, group) or ())
        )
        for spec, group in groups.items()
    }


def _groups(
    table: Table, names: Sequence[str], specs: Sequence[TensorSpec], remarks: Sequence[str] = ()
) -> list[list[str]]:
    """A single input takes all the columns, in order. Several take as many each as their rows hold."""
    rest, groups = list(names), []
    for spec in specs:
        count = len(rest) if len(specs) == 1 else math.prod(x for x in (spec.shape or ())[1:] if isinstance(x, int))
        groups.append(rest[:count])
        del rest[:count]
    if rest or any(not group or _shape(spec, group) is None for spec, group in zip(specs, groups, strict=True)):
        words = "".join(f" {x!r} has no numbers, but {max(table.columns[x])[:40]!r}." for x in remarks[:3])
        raise InputError(
            f"The model takes {listing(specs)}, but {table.source} offers {len(names)} columns: {listing(names)}."
            f"{words} Choose them with --input-columns, and the labels with --label-column."
        )
    return groups


def _shape(spec: TensorSpec, names: Sequence[str]) -> tuple[int, ...] | None:
    """The shape of one row, or None if that many columns cannot fill it."""
    if spec.shape is None or (len(spec.shape) == 2 and isinstance(spec.shape[1], str)):
        return (len(names),)
    fixed = tuple(size for size in spec.shape[1:] if isinstance(size, int))
    return fixed if fixed == spec.shape[1:] and math.prod(fixed) == len(names) else None


def _values(table: Table, name: str, spec: TensorSpec, mark: str) -> np.ndarray:
    if spec.dtype.kind in "OU":
        return np.array(table.columns[name], object)
    whole = spec.dtype.kind in "iub"
    values: list[float] = []
    for line, cell in zip(table.lines, table.filled(name), strict=True):
        value = parse_number(cell, mark)
        if not (abs(value) < 2**53 and value.is_integer() if whole else math.isfinite(value)):
            raise InputError(
                f"The model takes {spec}, but line {line} of {table.source} has {cell[:40]!r} for {name!r}. "
                f"Write a plain number such as {1234 if whole else f'1234{mark}5'}, "
                "or choose columns with --input-columns."
            )
        values.append(value)
    return np.array(values, np.int64 if whole else np.float64)
