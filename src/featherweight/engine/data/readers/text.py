"""Rows of text, tokenized when they are read."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from featherweight.engine.core import limits
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.dataset import PairRows
from featherweight.engine.data.fitting import fit_encoded
from featherweight.engine.data.readers.lines import read_lines
from featherweight.engine.data.readers.request import Request


class TextRows:
    """`columns` has one list of texts, or two for pairs."""

    def __init__(
        self, columns: Sequence[Sequence[str]], labels: np.ndarray | None, request: Request, source: str
    ) -> None:
        self._encode, self._signature = request.text_encoder(source), request.signature
        self._columns, self.labels = columns, labels
        for column in columns:
            limits.TEXT_CHARACTERS.check(max(map(len, column), default=0), f"A text of {source}")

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


def open_text(path: Path, request: Request) -> TextRows:
    lines = read_lines(path, request.reading.encoding, request.guesses)
    return TextRows([[text for line in lines if (text := line.strip())]], None, request, str(path))
