"""Parses CSV and TSV files as programs, spreadsheets and people write them."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from featherweight.engine.core import limits
from featherweight.engine.core.errors import InputError
from featherweight.engine.data.fitting import LABEL_NAMES
from featherweight.engine.data.readers.lines import read_lines
from featherweight.engine.data.readers.numbers import is_number
from featherweight.engine.data.readers.request import Request
from featherweight.engine.data.readers.table import Table, is_usual_name, plain

_DELIMITERS = "\t;|,"
_SAMPLE_LINES, _SAMPLE_CHARACTERS, _TITLE_ROWS, _NAME_WORDS = 200, 2_000_000, 12, 4
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


class _Row(NamedTuple):
    line: int
    cells: list[str]


def parse_delimited(path: Path, request: Request) -> Table:
    lines = read_lines(path, request.reading.encoding, request.guesses)
    for number, line in enumerate(lines, 1):
        if len(line) > limits.COLUMNS.most and '"' not in line:  # quoted cells may hold any number of delimiters
            limits.COLUMNS.check(max(map(line.count, _DELIMITERS)), f"Line {number} of {path}")
    with _long_cells():
        if lines[0].lower().startswith("sep=") and len(lines[0]) == 5 and lines[0][4] not in '" ':  # Excel's hint
            delimiter, lines[0] = lines[0][4], ""
        elif path.suffix.lower() == ".txt" and "\t" not in "".join(lines[:_SAMPLE_LINES]) and _is_spaced(lines):
            delimiter, lines = "|", ["|".join(line.removeprefix("#").split()) for line in lines]
        else:
            sample = sum(size < _SAMPLE_CHARACTERS for size in accumulate(map(len, lines[:_SAMPLE_LINES])))
            delimiter = _delimiter(lines[: max(sample, 2)], "\t" if path.suffix.lower() == ".tsv" else ",")
        limits.CELLS.check(sum(line.count(delimiter) + 1 for line in lines), str(path))
        rows = _rows(lines, delimiter, path)
    if not rows:
        return Table(str(path), {}, [])
    if any(line.strip(f" {delimiter}") for line in lines[: rows[0].line - 1]):
        request.guesses.tell(f"Leaving out what stands above line {rows[0].line} of {path}.")
    limits.COLUMNS.check(len(rows[0].cells), str(path))
    names = [str(position + 1) for position in range(len(rows[0].cells))]
    if has_header := _has_header(rows):
        names = rows[0].cells
        # Joined files repeat it. But among whole numbers, a row may just equal pandas' header 0,1,2.
        is_whole = all(cell.lstrip("-").isdecimal() for row in rows for cell in row.cells)
        rows = [row for row in rows[1:] if is_whole or row.cells != names]
    if len(rows) > 2 and _is_total(rows[-1], rows[:-1]):
        request.guesses.tell(f"Leaving out the total at line {rows.pop().line} of {path}.")
    columns: dict[str, list[str]] = {}
    for position, name in enumerate(names):
        cells = [row.cells[position] for row in rows]
        if any(cells):
            if name in columns:
                raise InputError(f"{path} has two columns named {name!r}. Rename one.")
            columns[name] = cells
        elif has_header and name and rows:
            request.guesses.tell(f"Leaving out the column {name!r} of {path}, which is empty.")
    return Table(str(path), columns, [row.line for row in rows], delimiter)


def is_table(path: Path, request: Request) -> bool:
    """Of a .txt file, as Excel and NumPy save tables. Lines of text may have tabs too, but no header and no labels."""
    lines = [line.strip() for line in read_lines(path, request.reading.encoding)[:_SAMPLE_LINES] if line.strip()]
    rows = [line.split("\t") for line in lines]
    if (width := _commonest(list(map(len, rows)))) < 2 or sum(len(x) == width for x in rows) <= 0.7 * len(rows):
        return not request.takes_text and _is_spaced(lines)
    if not request.takes_text or request.input_columns or request.label_column:
        return True
    rows = [cells for cells in rows if len(cells) == width]
    if any(is_usual_name(cell) for cells in rows[:_TITLE_ROWS] for cell in cells):
        return True
    names = set(map(plain, request.class_names or ()))
    first, last = ([cells[position] for cells in rows[1:]] for position in (0, -1))
    # Numbers that count the lines are no labels.
    return len(rows) > 1 and any(
        all(is_number(cell) or plain(cell) in names for cell in column)
        and (column is last or len(set(column)) < len(column))
        for column in (first, last)
    )


def _is_spaced(lines: Sequence[str]) -> bool:
    """Numbers with spaces between them, perhaps under a header."""
    rows = [line.split() for line in lines[1:_SAMPLE_LINES] if line.strip()]
    return bool(rows) and all(len(cells) == len(rows[0]) > 1 and all(map(is_number, cells)) for cells in rows)


@contextmanager
def _long_cells() -> Iterator[None]:
    """The csv module's limit is shorter than many a document, and is shared by the whole process."""
    usual = csv.field_size_limit(limits.TEXT_CHARACTERS.most)
    try:
        yield
    finally:
        csv.field_size_limit(usual)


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
    best = max(_DELIMITERS, key=evenness)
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
        if "field limit" in str(error):
            return rows, f"line {start} has a cell over the limit of {limits.TEXT_CHARACTERS.most:,} characters"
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
    if not problem:
        _refuse_swallowed_rows(rows, delimiter, path)
    if problem:
        raise InputError(
            f"Cannot read {path} as a table: {problem}. "
            f'Put cells that contain {delimiter!r} or quotes in double quotes, and write a quote inside them as "".'
        )
    return rows


def _refuse_swallowed_rows(rows: Sequence[_Row], delimiter: str, path: Path) -> None:
    """Two stray quotes make one cell of the rows between them, whose lines then end as the table's own rows do."""
    endings = {row.cells[-1] for row in rows[1:]} if rows and len(rows[0].cells) > 1 else set()
    # A swallowed row may be the only one of its class, but 1990 is no label among 0 and 1.
    digits = max((len(cell) for cell in endings if cell.isdecimal()), default=0)
    for row in rows:
        for position, cell in enumerate(row.cells[:-1]):
            *lines, _ = cell.split("\n")
            tails = [line.rsplit(delimiter, len(row.cells) - 1 - position)[1:] for line in lines if line.strip()]
            ends = [tail[-1] for tail in tails if tail]
            known = [end in endings or (end.isdecimal() and len(end) <= digits + 1) for end in ends]
            if tails and len(ends) == len(tails) and all(known):
                raise InputError(
                    f"Lines {row.line} to {row.line + len(lines)} of {path} look like rows, but two quotes make one "
                    'cell of them. Write a quote inside a cell as "", and put that cell in quotes; or use JSONL.'
                )


def _width(rows: Sequence[_Row]) -> int:
    return _commonest([len(row.cells) for row in rows])


def _commonest(widths: Sequence[int]) -> int:
    return max(Counter(widths).items(), key=lambda item: item[::-1], default=(0, 0))[0]


def _below_title(rows: list[_Row]) -> list[_Row]:
    """Drops what stands above a row of usual names; or else what is narrower than a header, and comments."""
    width = _width(rows)
    for position, row in enumerate(rows[: min(_TITLE_ROWS, len(rows) - 1)]):
        if len(row.cells) != width:
            continue
        if width == 1 and is_usual_name(row.cells[0]):
            return rows[position:]
        # Further down, a row with a number in it is data that happens to hold such a word.
        if any(map(_names_labels, row.cells)) and not (position and any(map(is_number, row.cells))):
            return rows[position:]
        if position == 0 and is_usual_name(row.cells[0]) and all(row.cells):
            break
    if width < 2:
        return rows
    for position, row in enumerate(rows[: min(_TITLE_ROWS, len(rows) - 1)]):
        if len(row.cells) == width and all(row.cells[1:]):
            if _heads_numbers(row, rows[position + 1]):
                return rows[position:]
            break
    for position, row in enumerate(rows):
        if any(row.cells[1:]) and (len(row.cells) == width or not row.cells[0].startswith("#")):
            return rows[position:]
    return rows


def _heads_numbers(row: _Row, below: _Row) -> bool:
    """Whether it is a header, whatever its names are."""
    is_named = all(not is_number(cell) and len(cell.split()) <= _NAME_WORDS for cell in row.cells)
    return is_named and len(set(row.cells)) == len(row.cells) and 2 * sum(map(is_number, below.cells)) >= len(row.cells)


def _ragged(rows: Sequence[_Row]) -> str | None:
    for row in rows:
        if len(row.cells) != len(rows[0].cells):
            return f"line {row.line} has {len(row.cells)} cells, and line {rows[0].line} has {len(rows[0].cells)}"
    return None


def _names_labels(cell: str) -> bool:
    return len(cell) < 20 and plain(cell) in (*LABEL_NAMES, "score")


def _is_total(row: _Row, above: Sequence[_Row]) -> bool:
    """Not a text that happens to be such a word, with a label like the others."""
    (place, first), *others = ((position, cell) for position, cell in enumerate(row.cells) if cell)
    if not (_TOTAL.fullmatch(first) and others and all(is_number(cell) for _, cell in others)):
        return False
    is_new = any(all(x.cells[position] != cell for x in above) for position, cell in others)
    return is_new or first.endswith(":") or all(is_number(x.cells[place] or "0") for x in above)


def _has_header(rows: Sequence[_Row]) -> bool:
    """A name is no number and no sentence, and does not recur as a value below."""
    first = rows[0].cells
    if any(map(_names_labels, first)):
        return True
    numbers = [cell for cell in first if is_number(cell)]
    if numbers:
        return len(numbers) > 1 and numbers == [str(position) for position in range(len(numbers))]  # pandas' default
    if len(first) == 1 and len(first[0].split()) > _NAME_WORDS:
        return False
    below = [row.cells for row in rows[1:_SAMPLE_LINES] if row.cells != first]
    return not any(cell and cell == cells[position] for cells in below for position, cell in enumerate(first))
