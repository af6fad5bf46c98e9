"""CSV, TSV and JSONL tables: text for a tokenizer, or numbers for a tabular model."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.data.dataset import Rows
from featherweight.engine.data.labels import as_labels
from featherweight.engine.data.readers.arrays import ArrayRows
from featherweight.engine.data.readers.delimited import parse_delimited
from featherweight.engine.data.readers.features import feature_arrays
from featherweight.engine.data.readers.iterables import open_iterable
from featherweight.engine.data.readers.request import Request
from featherweight.engine.data.readers.sentences import open_sentences
from featherweight.engine.data.readers.table import Table, evident_label, named_label, plain, text_columns
from featherweight.engine.data.readers.text import TextRows, read_lines
from featherweight.engine.data.readers.words import WORD_NAMES, open_records, word_column


def open_delimited(path: Path, request: Request) -> Rows:
    return open_table(parse_delimited(path), request)


def open_jsonl(path: Path, request: Request) -> Rows:
    records = {number: _record(line, number, path) for number, line in enumerate(read_lines(path), 1) if line.strip()}
    first = next(iter(records.values()), {})
    if request.takes_words and (column := word_column(first, request)):
        return open_records(records, column, request, str(path))
    lists = {name for name, value in first.items() if isinstance(value, list)}
    if lists and (not request.takes_text or all(spec.name in lists for spec in request.signature.inputs)):
        return open_iterable(records.values(), replace(request, limit=None), str(path))
    return open_table(Table.from_records(str(path), list(records.values()), list(records)), request)


def _record(line: str, number: int, path: Path) -> dict[str, object]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(f"Line {number} of {path} is not JSON ({error}). Write one object per line.") from error
    if not isinstance(record, dict):
        raise InputError(f'Line {number} of {path} must be an object like {{"text": ...}}, but is {line[:40]!r}.')
    return record


def open_table(table: Table, request: Request) -> Rows:
    if not table.lines:
        raise InputError(f"{table.source} has no rows.")
    inputs = [table.find(name, "--input-columns") for name in request.input_columns or ()]
    if request.takes_text:
        return _text_rows(table, inputs, request)

    wanted = [plain(spec.name) for spec in request.signature.inputs]
    by_name = {plain(name): name for name in table.columns}
    if not inputs and len(wanted) > 1 and all(name in by_name for name in wanted):
        inputs = [by_name[name] for name in wanted]
    label = named_label(table, inputs, request)
    offered = inputs or table.others([label])
    usable = [name for name in offered if request.takes_strings or not _is_remark(table, name, label)]
    if offered and not usable:
        request.text_encoder(table.source)  # refuses, and says where a tokenizer comes from
    arrays = feature_arrays(table, inputs or usable, request.signature)
    rows = ArrayRows(arrays, arrays.__getitem__, Request(request.signature, request.scratch), table.source)
    rows.labels = _labels(table, label, request)
    return rows


def _is_remark(table: Table, name: str, label: str | None) -> bool:
    """Text that a numeric model cannot use. Single words may be the labels, unless those are known."""
    return not table.is_numeric(name) and (label is not None or any(" " in cell for cell in table.columns[name]))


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
    inputs = inputs or text_columns(table, label)
    if label is None:
        label = evident_label(table, inputs, request)
    return TextRows([table.columns[name] for name in inputs], _labels(table, label, request), request, table.source)


def _labels(table: Table, name: str | None, request: Request) -> np.ndarray | None:
    if name is None:
        return None
    return as_labels(np.array(table.filled(name)), request.signature, request.preprocessor, table.source)
