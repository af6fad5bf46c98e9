"""Feeds a table's columns straight to a model that needs no preprocessing."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays, Signature, TensorSpec
from featherweight.engine.data.fitting import listing
from featherweight.engine.data.readers.table import Table

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")


def feature_arrays(table: Table, names: Sequence[str], signature: Signature) -> Arrays:
    """A single input takes all the columns, in order; several inputs take one each."""
    specs = signature.inputs
    groups = [list(names)] if len(specs) == 1 else [[name] for name in names]
    if not names or len(groups) != len(specs) or any(_shape(*pair) is None for pair in zip(specs, groups, strict=True)):
        raise InputError(
            f"The model takes {listing(specs)}, but {table.source} offers {len(names)} columns: {listing(names)}. "
            "Choose them with --input-columns, and the labels with --label-column."
        )
    decimal_comma = _has_decimal_commas([cell for name in names for cell in table.columns[name]])
    return {
        spec.name: np.stack([_values(table, name, spec, decimal_comma) for name in group], axis=1).reshape(
            len(table.lines), *(_shape(spec, group) or ())
        )
        for spec, group in zip(specs, groups, strict=True)
    }


def _shape(spec: TensorSpec, names: Sequence[str]) -> tuple[int, ...] | None:
    """The shape of one row, or None if that many columns cannot fill it."""
    if spec.shape is None or (len(spec.shape) == 2 and isinstance(spec.shape[1], str)):
        return (len(names),)
    fixed = tuple(size for size in spec.shape[1:] if isinstance(size, int))
    return fixed if fixed == spec.shape[1:] and math.prod(fixed) == len(names) else None


def _has_decimal_commas(cells: Sequence[str]) -> bool:
    """Only if some comma cannot be a thousands separator and no point competes: 1,234 alone is never guessed."""
    return any("," in cell and not _GROUPED.fullmatch(cell) for cell in cells) and not any("." in c for c in cells)


def _values(table: Table, name: str, spec: TensorSpec, decimal_comma: bool) -> np.ndarray:
    if spec.dtype.kind in "OU":
        return np.array(table.columns[name])
    whole = spec.dtype.kind in "iub"
    values: list[float] = []
    for line, cell in zip(table.lines, table.filled(name), strict=True):
        text = {"true": "1", "false": "0"}.get(cell.lower(), cell).replace("−", "-")
        try:
            value = float(text.replace(",", ".") if decimal_comma else text)
        except ValueError:
            value = math.nan
        if not (abs(value) < 2**53 and value.is_integer() if whole else math.isfinite(value)):
            raise InputError(
                f"The model takes {spec}, but line {line} of {table.source} has {cell!r} for {name!r}. "
                f"Write a plain number such as {1234 if whole else 1234.5}, or choose columns with --input-columns."
            )
        values.append(value)
    return np.array(values, np.int64 if whole else np.float64)
