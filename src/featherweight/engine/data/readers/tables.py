"""CSV, TSV and JSONL tables: text for a tokenizer, or numbers for a tabular model."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.data.dataset import Rows
from featherweight.engine.data.labels import from_texts
from featherweight.engine.data.readers.arrays import ArrayRows
from featherweight.engine.data.readers.delimited import parse_delimited
from featherweight.engine.data.readers.features import feature_arrays, feature_columns
from featherweight.engine.data.readers.iterables import open_iterable
from featherweight.engine.data.readers.lines import read_lines
from featherweight.engine.data.readers.numbers import is_number, parse_number
from featherweight.engine.data.readers.records import parse_records
from featherweight.engine.data.readers.request import Request
from featherweight.engine.data.readers.sentences import open_sentences
from featherweight.engine.data.readers.table import (
    Table,
    evident_label,
    matching,
    named_label,
    plain,
    tell_empty,
    tell_unlabelled,
    text_columns,
)
from featherweight.engine.data.readers.text import TextRows
from featherweight.engine.data.readers.words import WORD_NAMES, open_records, word_column


def open_delimited(path: Path, request: Request) -> Rows:
    return open_table(parse_delimited(path, request), request)


def open_json(path: Path, request: Request) -> Rows:
    records, lines = parse_records(read_lines(path, request.reading.encoding, request.guesses), str(path))
    first = next(iter(records), {})
    if request.takes_words and (column := word_column(first, request)):
        return open_records(list(zip(lines, records, strict=True)), column, request, str(path))
    lists = {name for name, value in first.items() if isinstance(value, list)}
    if lists and (not request.takes_text or all(spec.name in lists for spec in request.signature.inputs)):
        return open_iterable(records, request, str(path), [f"line {line}" for line in lines])
    return open_table(Table.from_records(str(path), records, lines), request)


def open_table(table: Table, request: Request) -> Rows:
    if not table.lines:
        raise InputError(f"{table.source} has no rows.")
    inputs = [table.find(name, "--input-columns") for name in request.input_columns or ()]
    if request.takes_text:
        return _text_rows(table, inputs, request)

    if not inputs and len(request.signature.inputs) > 1:
        inputs = matching([spec.name for spec in request.signature.inputs], table.columns)
    label = named_label(table, inputs, request)
    inputs = inputs or feature_columns(table, label, request)
    arrays = feature_arrays(table, inputs, request)
    rows = ArrayRows(arrays, arrays.__getitem__, Request(request.signature, request.scratch), table.source)
    rows.labels = _labels(table, label, inputs, request)
    return rows


def _text_rows(table: Table, inputs: list[str], request: Request) -> Rows:
    if len(inputs) > 2:
        raise InputError(f"A tokenizer takes one text or a pair, but --input-columns names {len(inputs)} columns.")
    if request.embeds_text:
        return open_sentences(table, inputs, request)
    label = named_label(table, inputs, request)
    if request.takes_words:
        if request.label_column or any(plain(name) in WORD_NAMES for name in inputs or table.columns):
            raise InputError(
                f"A token classifier reads only plain texts from a table such as {table.source}. "
                'Give tags in a CoNLL file, or in JSONL lines like {"tokens": ["to", "Oslo"], "tags": ["O", "B-LOC"]}.'
            )
        return TextRows(
            [table.columns[name] for name in inputs or text_columns(table, label)], None, request, table.source
        )
    if not inputs and len(inputs := text_columns(table, label)) == 2:
        request.guesses.tell(f"Reading {inputs[0]!r} and {inputs[1]!r} as a pair of texts, in that order.")
    if label is None:
        label = evident_label(table, inputs, request)
    tell_empty(table, inputs, request)
    labels = _labels(table, label, inputs, request)
    return TextRows([table.columns[name] for name in inputs], labels, request, table.source)


def _labels(table: Table, name: str | None, inputs: list[str], request: Request) -> np.ndarray | None:
    if name is None:
        tell_unlabelled(table, inputs, request)
        return None
    cells = table.filled(name)
    if all(map(is_number, set(cells))) and not all(map(str.isdecimal, cells)):
        mark = table.decimal_mark([name, *filter(table.is_numeric, inputs)], request.reading.decimal)
        cells = [str(parse_number(cell, mark)) for cell in cells]
    return from_texts(cells, request, table.source)
