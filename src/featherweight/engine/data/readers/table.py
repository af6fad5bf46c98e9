"""Named columns of cells, and the search for the ones that matter."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from featherweight.engine.core import limits
from featherweight.engine.core.errors import InputError
from featherweight.engine.data.fitting import LABEL_NAMES, listing
from featherweight.engine.data.labels import class_count
from featherweight.engine.data.readers.numbers import is_number, marks_of
from featherweight.engine.data.readers.request import Request

_SAMPLE_ROWS = 1000
_OTHER_LABEL_NAMES = ("target", "class", "y", "goldlabel", "sentiment", "category")
_ROW_NUMBERS = ("", "id", "idx", "index", "row", "unnamed:0")
_TEXT_NAMES = ("text", "sentence", "review", "content", "document")
_PAIR_NAMES = (
    ("sentence1", "sentence2"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("text", "textpair"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("question", "passage"),
    ("query", "passage"),
    ("premise", "hypothesis"),
)


def plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name)).casefold()


def matching(wanted: Sequence[str], names: Collection[str]) -> list[str]:
    """One of `names` for each that is wanted, or none at all. The same spelling wins: `x_1_11` is not `x_11_1`."""
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(plain(name), []).append(name)
    alike = ((name, spellings.get(plain(name), [])) for name in wanted)
    found = [name if name in others else others[0] for name, others in alike if name in others or len(others) == 1]
    return found if len(set(found)) == len(wanted) else []


def is_usual_name(cell: str) -> bool:
    """Whether columns are often called that."""
    return plain(cell) in (*LABEL_NAMES, "score", *_TEXT_NAMES, *(pair[0] for pair in _PAIR_NAMES))


@dataclass(frozen=True)
class Table:
    source: str
    columns: dict[str, list[str]]
    lines: Sequence[int]
    """Where each row starts in the file."""
    delimiter: str | None = None

    @classmethod
    def from_records(cls, source: str, records: Sequence[Mapping[str, object]], lines: Sequence[int]) -> Table:
        names = dict.fromkeys(name for record in records for name in record)
        limits.COLUMNS.check(len(names), source)
        limits.CELLS.check(len(names) * len(records), source)
        return cls(source, {str(name): [_cell(record.get(name)) for record in records] for name in names}, lines)

    def find(self, name: str, option: str) -> str:
        """The column that the user means, whatever its letter case."""
        if not (found := [name] if name in self.columns else matching([name], self.columns)):
            raise InputError(f"{option} names {name!r}, but the columns of {self.source} are {listing(self.columns)}.")
        return found[0]

    def filled(self, name: str) -> list[str]:
        cells = self.columns[name]
        if "" in cells:
            line = self.lines[cells.index("")]
            raise InputError(f"Line {line} of {self.source} has no value for {name!r}. Fill it in or remove the row.")
        return cells

    def others(self, used: Collection[str | None]) -> list[str]:
        """The columns not yet accounted for, without row numbers."""
        return [name for name in self.columns if name not in used and plain(name) not in _ROW_NUMBERS]

    def is_numeric(self, name: str) -> bool:
        cells = self.columns[name][:: len(self.columns[name]) // _SAMPLE_ROWS + 1]
        return _mostly(is_number(cell) or cell.lower() in ("true", "false") for cell in cells if cell)

    def decimal_mark(self, names: Sequence[str], stated: str | None) -> str:
        """The one that some cell proves. 1,234 is never guessed, nor is 1.234 where it may well be a thousand."""
        if stated:
            return stated
        doubtful = []
        for name in names:
            for line, cell in zip(self.lines, self.columns[name], strict=True):
                if not cell.isdecimal() and len(marks := marks_of(cell)) == 1:
                    return marks
                if re.search("[.,]", cell) and is_number(cell):
                    doubtful.append((name, line, cell))
        among_whole = {name for name in names if any(map(str.isdecimal, self.columns[name]))}
        for name, line, cell in doubtful:
            if "," in cell or self.delimiter == ";" or (self.delimiter in ("\t", "|") and name in among_whole):
                raise InputError(
                    f"Cannot tell whether line {line} of {self.source} has thousands or decimals in {cell!r} for "
                    f"{name!r}. Name the decimal mark with --decimal point or --decimal comma."
                )
        return "."


def _cell(value: object) -> str:
    if value is None or isinstance(value, list | tuple | dict) or getattr(value, "shape", None):
        return ""
    if not isinstance(value, str) and str(value) in ("nan", "<NA>", "NaT"):  # pandas' empty cells
        return ""
    # JSON can spell half of an emoji, which no tokenizer takes.
    return str(int(value) if isinstance(value, bool) else value).strip().encode(errors="replace").decode()


def _mostly(answers: Iterable[bool]) -> bool:
    given = list(answers)
    return 2 * sum(given) > len(given)


def named_label(table: Table, inputs: Collection[str], request: Request) -> str | None:
    """The column that the user, or its own name, marks as the labels."""
    if request.label_column is not None:
        return table.find(request.label_column, "--label-column")
    for names in (LABEL_NAMES, _OTHER_LABEL_NAMES):
        if found := [name for name in table.others(inputs) if plain(name) in names]:
            return _only_label(table, found)
    return None


def evident_label(table: Table, inputs: Collection[str], request: Request) -> str | None:
    """The column that holds nothing but the model's classes."""
    names = request.class_names
    classes = {plain(name) for name in names or ()} | set(map(str, range(class_count(request.signature) or 0)))
    filled = [name for name in table.others(inputs) if any(table.columns[name])]
    found = [name for name in filled if all(plain(cell) in classes for cell in table.columns[name] if cell)]
    return _only_label(table, found) if found else None


def _only_label(table: Table, found: list[str]) -> str:
    if len(found) > 1:
        raise InputError(f"The labels of {table.source} could be {listing(found)}. Choose with --label-column.")
    return found[0]


def text_columns(table: Table, label: str | None, *, any_pair: bool = False) -> list[str]:
    """The one column of text, or a pair. Where its order matters, it must have customary names."""
    found = [name for name in table.others([label]) if any(table.columns[name]) and not table.is_numeric(name)]
    by_name = {plain(name): name for name in found}
    for pair in _PAIR_NAMES:
        if all(name in by_name for name in pair):
            return [by_name[name] for name in pair]
    prose = [
        name for name in found if plain(name) in _TEXT_NAMES or _mostly(" " in cell for cell in table.columns[name])
    ]
    if len(prose or found) != 1 and not (any_pair and len(prose or found) == 2):
        raise InputError(
            f"Expected one column of text in {table.source}, but found {listing(prose or found)} "
            f"among {listing(table.columns)}. Name the column, or a pair, with --input-columns."
        )
    return prose or found


def tell_unlabelled(table: Table, inputs: Collection[str], request: Request) -> None:
    if unused := table.others(inputs):
        request.guesses.tell(
            f"Found no labels in {table.source}. If one of {listing(unused)} has them, pass --label-column."
        )


def tell_empty(table: Table, inputs: Collection[str], request: Request) -> None:
    for name in inputs:
        if lines := [line for line, cell in zip(table.lines, table.columns[name], strict=True) if not cell]:
            request.guesses.tell(f"Keeping empty texts for {name!r} in {table.source}, at lines {listing(lines, 3)}.")
