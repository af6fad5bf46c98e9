"""Parses CSV and TSV files as programs, spreadsheets and people write them."""

from __future__ import annotations

import csv
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from featherweight.engine.core.errors import InputError
from featherweight.engine.data.fitting import LABEL_NAMES
from featherweight.engine.data.readers.table import Table, is_number
from featherweight.engine.data.readers.text import read_lines

_SAMPLE_LINES = 200


class _Row(NamedTuple):
    line: int
    cells: list[str]


def parse_delimited(path: Path) -> Table:
    lines = read_lines(path)
    if lines[0].lower().startswith("sep=") and len(lines[0]) == 5:  # Excel's hint
        delimiter, lines[0] = lines[0][4], ""
    else:
        delimiter = _delimiter(lines[:_SAMPLE_LINES], "\t" if path.suffix.lower() == ".tsv" else ",")
    rows = _rows(lines, delimiter, path)
    if not rows:
        return Table(str(path), {}, [])
    names = [str(position + 1) for position in range(len(rows[0].cells))]
    if _has_header(rows):
        rows = _from_last_header(rows)
        names = rows[0].cells
        rows = [row for row in rows if row.cells != names]  # joined files repeat it
    columns: dict[str, list[str]] = {}
    for position, name in enumerate(names):
        cells = [row.cells[position] for row in rows]
        if any(cells):
            if name in columns:
                raise InputError(f"{path} has two columns named {name!r}. Rename one.")
            columns[name] = cells
    return Table(str(path), columns, [row.line for row in rows])


def _delimiter(lines: Sequence[str], usual: str) -> str:
    """The one that cuts the most lines into equal numbers of cells. `csv.Sniffer` is misled by prose."""

    def evenness(delimiter: str) -> float:
        shares = [0.0]
        for quoted in (True, False):
            rows = _split(lines, delimiter, quoted=quoted)[0]
            width = _width(rows)
            if width > 1 and len(rows) > 1:
                shares.append(sum(len(row.cells) == width for row in _below_title(rows)) / len(rows))
        return max(shares)

    # On a tie the rarer character wins: decimal commas are even too.
    best = max("\t;|,", key=evenness)
    if best != usual == "\t" and _ragged(_below_title(_split(lines, best, quoted=True)[0])):
        return usual  # one column of sentences, many of which have a comma
    return best if evenness(best) > 0.5 else usual


def _split(lines: Sequence[str], delimiter: str, *, quoted: bool) -> tuple[list[_Row], str | None]:
    """The rows that are not blank, and what stopped the parser, if anything did."""
    reader = csv.reader(
        (line + "\n" for line in lines),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    rows, start = [], 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append(_Row(start, stripped))
            start = reader.line_num + 1
    except csv.Error as error:
        return rows, f"the row at line {start} is malformed ({error})"
    return rows, None


def _rows(lines: Sequence[str], delimiter: str, path: Path) -> list[_Row]:
    rows, problem = _split(lines, delimiter, quoted=True)
    rows = _below_title(rows)
    problem = _ragged(rows) or problem
    if problem or delimiter == "\t":
        # Most TSV files are written without quoting: a stray quote must not swallow the lines after it.
        literal, other = _split(lines, delimiter, quoted=False)
        literal = _below_title(literal)
        if not (other or _ragged(literal)) and (problem or (len(literal) > len(rows) and _width(literal) > 1)):
            return literal
    if problem:
        raise InputError(
            f"Cannot read {path} as a table: {problem}. "
            f'Put cells that contain {delimiter!r} or quotes in double quotes, and write a quote inside them as "".'
        )
    return rows


def _width(rows: Sequence[_Row]) -> int:
    return max(Counter(len(row.cells) for row in rows).items(), key=lambda item: item[::-1], default=(0, 0))[0]


def _below_title(rows: list[_Row]) -> list[_Row]:
    """Drops leading comments, and lines with one cell above a wider table."""
    if _width(rows) < 2:
        return rows
    for position, row in enumerate(rows):
        if any(row.cells[1:]) and (len(row.cells) == _width(rows) or not row.cells[0].startswith("#")):
            return rows[position:]
    return rows


def _ragged(rows: Sequence[_Row]) -> str | None:
    for row in rows:
        if len(row.cells) != len(rows[0].cells):
            return f"line {row.line} has {len(row.cells)} cells, and line {rows[0].line} has {len(rows[0].cells)}"
    return None


def _from_last_header(rows: list[_Row]) -> list[_Row]:
    """Spreadsheets put a row of group names above the real ones."""
    named = [any(cell.lower() in (*LABEL_NAMES, "score") for cell in row.cells) for row in rows[:2]]
    return rows[1:] if named == [False, True] and not any(map(is_number, rows[1].cells)) else rows


def _has_header(rows: Sequence[_Row]) -> bool:
    """A name is not a number, and does not recur as a value below."""
    first = rows[0].cells
    numbers = [cell for cell in first if is_number(cell)]
    if numbers:
        return len(numbers) > 1 and numbers == [str(position) for position in range(len(numbers))]  # pandas' default
    below = [row.cells for row in rows[1:_SAMPLE_LINES] if row.cells != first]
    return not any(cell and cell == cells[position] for cells in below for position, cell in enumerate(first))
