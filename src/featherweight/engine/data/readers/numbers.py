"""Numbers as spreadsheets write them, with either decimal mark."""

from __future__ import annotations

import math
import re
import unicodedata

_TRUTH = {"true": "1", "false": "0"}
_PLAIN = re.compile(r"-?\d+(\.\d*)?", re.ASCII)


def _pattern(mark: str, separator: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{separator} '\u2019]\d{{3}})+)"
    return re.compile(rf"[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?", re.ASCII)


_FORMS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_SEPARATORS = {".": str.maketrans("", "", ", '\u2019"), ",": str.maketrans(",", ".", ". '\u2019")}


def _tidy(cell: str) -> str:
    if not cell.isascii():  # full-width digits and no-break spaces, but not ² or ½
        cell = re.sub(r"[\s\uff01-\uff5e]", lambda odd: unicodedata.normalize("NFKC", odd[0]), cell).replace("−", "-")
    if cell.endswith("-") or (cell.startswith("(") and cell.endswith(")")):  # as accountants write a loss
        return "-" + (cell[:-1] if cell.endswith("-") else cell[1:-1])
    return cell


def marks_of(cell: str) -> str:
    """The decimal marks with which the cell is a number: both for 12 and for 1,234, and neither for a word."""
    text = _tidy(cell)
    return "".join(mark for mark, form in _FORMS.items() if form.fullmatch(text))


def is_number(cell: str) -> bool:
    return bool(marks_of(cell))


def parse_number(cell: str, mark: str) -> float:
    """NaN if it is none."""
    if mark == "." and _PLAIN.fullmatch(cell):  # nearly every cell is
        return float(cell)
    text = _tidy(_TRUTH.get(cell.lower(), cell))
    return float(text.translate(_SEPARATORS[mark])) if _FORMS[mark].fullmatch(text) else math.nan
