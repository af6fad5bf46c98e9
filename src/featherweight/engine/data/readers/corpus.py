"""Running text for a language model, from a plain file, a table or a list, as windows of tokens."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.data.readers.delimited import parse_delimited
from featherweight.engine.data.readers.lines import read_lines
from featherweight.engine.data.readers.records import parse_records
from featherweight.engine.data.readers.request import Request
from featherweight.engine.data.readers.table import Table, text_columns

# Of a longer text only that many stretches are tokenized, spread evenly over it. That is ten times what is used.
_MOST_CHARACTERS, _STRETCHES = 4_000_000, 50


@dataclass(frozen=True)
class Vocabulary:
    encode: Callable[[list[str]], list[list[int]]]
    """Adds no special tokens."""
    decode: Callable[[Sequence[int]], str]
    start: tuple[int, ...] = ()
    """What the model expects at the start of every sequence."""
    separator: tuple[int, ...] = ()
    """What stands between two documents."""


def read_tokens(data: object, vocabulary: Vocabulary, request: Request) -> np.ndarray:
    documents = [text for text in _documents(data, request) if text.strip()]
    pieces = vocabulary.encode(_some(documents)) if documents else []
    joined = [token for piece in pieces for token in (*vocabulary.separator, *piece)]
    return np.array(joined[len(vocabulary.separator) :], np.int64)


def as_windows(tokens: np.ndarray, context: int, start: Sequence[int] = ()) -> np.ndarray:
    """[window, token], in a seeded random order. What is left over at the end is dropped."""
    length = context - len(start)
    body = tokens[: len(tokens) // length * length].reshape(-1, length)
    windows = np.hstack([np.tile(np.array(start, np.int64), (len(body), 1)), body])
    return windows[np.random.default_rng(0).permutation(len(windows))]


def _documents(data: object, request: Request) -> list[str]:
    if not isinstance(data, str | os.PathLike):
        texts = list(data) if isinstance(data, Iterable) else [data]
        if odd := [text for text in texts if not isinstance(text, str)]:
            raise InputError(f"Expected text for a language model: a file, or strings. Found {odd[0]!r:.60}.")
        return list(map(str, texts))
    path = Path(data)
    if not path.exists() or path.is_dir() or path.suffix.lower() in (".npz", ".npy", ".parquet"):
        found = "a folder" if path.is_dir() else f"a {path.suffix} file" if path.exists() else "nothing"
        raise InputError(f"Expected plain text, JSONL, CSV or TSV for a language model at {path}, found {found}.")
    if path.suffix.lower() in (".csv", ".tsv"):
        return _column(parse_delimited(path, request), request)
    lines = read_lines(path, request.reading.encoding, request.guesses)
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        return _column(Table.from_records(str(path), *parse_records(lines, str(path))), request)
    return ["\n".join(lines)]


def _column(table: Table, request: Request) -> list[str]:
    if not table.lines:
        return []
    names = [table.find(name, "--input-columns") for name in request.input_columns or ()] or text_columns(table, None)
    return ["\n".join(cells) for cells in zip(*(table.columns[name] for name in names), strict=True)]


def _some(documents: list[str]) -> list[str]:
    if (total := sum(map(len, documents))) <= _MOST_CHARACTERS:
        return documents
    size = _MOST_CHARACTERS // _STRETCHES
    stretches = [text[start : start + size] for text in documents for start in range(0, len(text), size)]
    return stretches[:: -(-total // _MOST_CHARACTERS)]
