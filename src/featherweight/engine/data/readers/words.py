"""Sentences split into words with a tag each, for a token classifier: records with lists, and CoNLL's columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from featherweight.engine.core import limits
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.fitting import LABEL_NAMES, fit_encoded, listing
from featherweight.engine.data.labels import class_indices
from featherweight.engine.data.padding import IGNORED
from featherweight.engine.data.readers.lines import read_lines
from featherweight.engine.data.readers.request import Request
from featherweight.engine.data.readers.table import plain

WORD_NAMES = ("tokens", "words")
_TAG_NAMES = (*LABEL_NAMES, "tags", "nertags", "ner")
_CHUNK, _SAMPLE_LINES = 256, 200


class WordRows:
    """A word's tag goes to its first token. Its other tokens, special tokens and padding are ignored."""

    def __init__(self, words: list[list[str]], tags: list[list[str]] | None, request: Request, source: str) -> None:
        self._encode, self._signature, self._words = request.word_encoder(source), request.signature, words
        limits.TEXT_CHARACTERS.check(max((sum(map(len, row)) for row in words), default=0), f"A sentence of {source}")
        self.labels = self._aligned(tags, request, source) if tags else None

    def _aligned(self, tags: list[list[str]], request: Request, source: str) -> np.ndarray:
        names = {tag for row in tags for tag in row} - {str(IGNORED)}
        classes = class_indices(names, request, f"the tags of {source}")
        parts = [self._encode(self._words[start : start + _CHUNK])[1] for start in range(0, len(tags), _CHUNK)]
        labels = np.full((len(tags), max(part.shape[1] for part in parts)), IGNORED)
        for row, owners in enumerate(owners for part in parts for owners in part):
            for word, position in zip(*np.unique(owners, return_index=True), strict=True):
                if word >= 0:
                    labels[row, position] = classes.get(tags[row][word], IGNORED)
        return labels

    def __len__(self) -> int:
        return len(self._words)

    def read(self, indices: Sequence[int]) -> Arrays:
        encoded = self._encode([self._words[index] for index in indices])[0]
        return fit_encoded(encoded, self._signature, "the tokenizer's output")

    def describe(self, index: int) -> str:
        return " ".join(self._words[index])


def word_column(record: Mapping[str, Any], request: Request) -> str | None:
    """The name of the record's list of words, if it has one."""
    lists = [name for name, value in record.items() if _is_list(value)]
    if request.input_columns:
        return next((name for name in lists if [plain(name)] == list(map(plain, request.input_columns))), None)
    texts = [name for name in lists if plain(name) not in _TAG_NAMES and all(isinstance(x, str) for x in record[name])]
    named = [name for usual in (*WORD_NAMES, "text", "sentence") for name in texts if plain(name) == usual]
    if not named and len(texts) > 1:
        raise InputError(f"The words could be {listing(texts)}. Choose with --input-columns.")
    return next(iter(named or texts), None)


def open_records(
    records: Sequence[tuple[int, Mapping[str, Any]]], column: str, request: Request, source: str
) -> WordRows:
    """`records` come with their line numbers, and `column` has their words."""
    label = _tag_column(records[0][1], column, request, source)
    words, tags = [], []
    for line, record in records:
        sentence, marks = record.get(column), record.get(label or column)
        if not (_is_list(sentence) and _is_list(marks) and len(record[column]) == len(record[label or column])):
            wanted = f"a list of words in {column!r}" + (f" and as many tags in {label!r}" if label else "")
            raise InputError(f"Expected {wanted}, but line {line} of {source} differs. Repair or remove it.")
        if len(record[column]):
            words.append([str(word) for word in record[column]])
            tags.append([str(tag).strip() for tag in record[label or column]])
    return WordRows(words, tags if label else None, request, source)


def _tag_column(record: Mapping[str, Any], words: str, request: Request, source: str) -> str | None:
    others = [name for name, value in record.items() if name != words and _is_list(value)]
    wanted = _TAG_NAMES if request.label_column is None else (plain(request.label_column),)
    found = [name for name in others if plain(name) in wanted]
    if request.label_column is not None and not found:
        raise InputError(f"--label-column names {request.label_column!r}, but {source} has tags in {listing(others)}.")
    found = found or [name for name in others if len(record[name]) == len(record[words])]
    if len(found) > 1:
        raise InputError(f"The tags of {source} could be {listing(found)}. Choose with --label-column.")
    return found[0] if found else None


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)


def looks_like_conll(path: Path, request: Request) -> bool:
    """Whether a file of a common suffix has blank lines, and as many fields on nearly all of its other lines."""
    lines = "\n".join(read_lines(path, request.reading.encoding)[:_SAMPLE_LINES]).strip().split("\n")
    filled = [_fields(line) for line in lines if line.strip()]
    width = _usual_width(filled)
    return width > 1 and len(filled) < len(lines) and sum(len(x) == width for x in filled) > 0.9 * len(filled)


def open_conll(path: Path, request: Request) -> WordRows:
    """A word on each line, its tag in the last column, and a blank line after each sentence."""
    lines = [_fields(line) for line in read_lines(path, request.reading.encoding, request.guesses)]
    width = _usual_width([fields for fields in lines if fields])
    word = _column(",".join(request.input_columns or "1"), width, "--input-columns", path)
    tag = _column(request.label_column or str(width), width, "--label-column", path)
    sentences: list[list[list[str]]] = [[]]
    for number, fields in enumerate(lines, 1):
        if not fields or fields[0] == "-DOCSTART-":
            sentences.append([])
        elif len(fields) == width:
            sentences[-1].append(fields)
        elif not fields[0].startswith("#"):
            raise InputError(f"Line {number} of {path} has {len(fields)} columns, and most have {width}. Repair it.")
    words, tags = ([[fields[column] for fields in rows] for rows in sentences if rows] for column in (word, tag))
    return WordRows(words, None if word == tag else tags, request, str(path))


def _fields(line: str) -> list[str]:
    return [field.strip() for field in line.strip().split("\t")] if "\t" in line.strip() else line.split()


def _usual_width(lines: Sequence[Sequence[str]]) -> int:
    return Counter(map(len, lines)).most_common(1)[0][0] if lines else 1


def _column(number: str, width: int, option: str, path: Path) -> int:
    if not number.isdecimal() or not 1 <= int(number) <= width:
        raise InputError(
            f"Expected a number from 1 to {width} for {option}, as {path} has no header, found {number!r}."
        )
    return int(number) - 1
