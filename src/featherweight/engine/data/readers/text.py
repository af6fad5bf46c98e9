"""Rows of text, tokenized when they are read."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import charset_normalizer
import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.dataset import PairRows
from featherweight.engine.data.fitting import fit_encoded
from featherweight.engine.data.readers.request import Request

# Given every encoding, the detector takes UTF-8 with emoji for Cyrillic, and Western text for Central European.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]


class TextRows:
    """`columns` has one list of texts, or two for pairs."""

    def __init__(
        self, columns: Sequence[Sequence[str]], labels: np.ndarray | None, request: Request, source: str
    ) -> None:
        self._encode, self._signature = request.text_encoder(source), request.signature
        self._columns, self.labels = columns, labels

    def __len__(self) -> int:
        return len(self._columns[0])

    def read(self, indices: Sequence[int]) -> Arrays:
        first, *second = ([column[index] for index in indices] for column in self._columns)
        return fit_encoded(
            self._encode(first, second[0] if second else None), self._signature, "the tokenizer's output"
        )

    def describe(self, index: int) -> str:
        return " | ".join(column[index] for column in self._columns)


def text_rows(
    columns: Sequence[Sequence[str]], labels: np.ndarray | None, request: Request, source: str
) -> TextRows | PairRows:
    """A classifier reads a pair as one input, and an embedding model reads each side alone."""
    if len(columns) == 1 or not request.embeds_text:
        return TextRows(columns, labels, request, source)
    sides = [text for pair in zip(*columns, strict=True) for text in pair]
    return PairRows(TextRows([sides], None, request, source), labels)


def read_lines(path: Path) -> list[str]:
    """Not `splitlines`, which also breaks at characters that occur inside sentences."""
    matches = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS)
    # The detector can prefer Windows-1252 for rare Chinese characters, but no file is valid UTF-8 by chance.
    decoded = next((match for match in matches if match.encoding == "utf_8"), matches.best())
    if decoded is None:
        raise InputError(f"{path} is not a text file in Unicode or Windows-1252. Save it as UTF-8.")
    return re.split(r"\r*\n|\r", str(decoded).rstrip("\x1a"))  # Ctrl-Z ends some Windows exports


def open_text(path: Path, request: Request) -> TextRows:
    return TextRows([[text for line in read_lines(path) if (text := line.strip())]], None, request, str(path))
