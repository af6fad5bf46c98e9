"""A table for an embedding model: single texts, or pairs with a score of their similarity."""

from __future__ import annotations

import math

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.data.dataset import PairRows
from featherweight.engine.data.fitting import listing
from featherweight.engine.data.readers.numbers import parse_number
from featherweight.engine.data.readers.request import Request
from featherweight.engine.data.readers.table import Table, named_label, plain, tell_empty, tell_unlabelled, text_columns
from featherweight.engine.data.readers.text import TextRows, text_rows

_SCORE_NAMES = ("score", "similarity", "similarityscore", "relatedness", "relatednessscore")


def open_sentences(table: Table, inputs: list[str], request: Request) -> TextRows | PairRows:
    label = named_label(table, inputs, request)
    inputs = inputs or text_columns(table, label, any_pair=True)
    if request.label_column is None:
        label = _score_column(table, inputs, label) if len(inputs) == 2 else None
    if label is None:
        tell_unlabelled(table, inputs, request)
        tell_empty(table, inputs, request)
        return text_rows([table.columns[name] for name in inputs], None, request, table.source)
    # A score beside an empty text is a total, or a broken row.
    return text_rows([table.filled(name) for name in inputs], _scores(table, label, request), request, table.source)


def _scores(table: Table, name: str, request: Request) -> np.ndarray:
    scores = []
    for line, cell in zip(table.lines, table.filled(name), strict=True):
        # No scale of similarity has thousands.
        scores.append(parse_number(cell, request.reading.decimal or ("," if "," in cell else ".")))
        if not math.isfinite(scores[-1]):
            raise InputError(
                f"Expected a score such as 3.5, but line {line} of {table.source} has {cell!r} for {name!r}."
            )
    return np.array(scores)


def _score_column(table: Table, inputs: list[str], label: str | None) -> str | None:
    numeric = [name for name in table.others(inputs) if table.is_numeric(name)]
    found = [name for name in numeric if plain(name) in _SCORE_NAMES] or ([label] if label in numeric else numeric)
    if len(found) > 1:
        raise InputError(f"The scores of {table.source} could be {listing(found)}. Choose with --label-column.")
    return found[0] if found else None
