"""Reads printed arrays, and prints tables."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from featherweight.config import checks
from featherweight.utils import logger

_TOKEN = re.compile(r"[\[\]]|[^\s,\[\]]+")
_LEAST_WIDTH = 40


def get_all_fp32_data(data: str) -> list[float]:
    """Every number of a printed array, in order."""
    return [float(_number(token)) for token in _TOKEN.findall(checks.text("data", data)) if token not in "[]"]


def str2array(s: str) -> np.ndarray:
    """The array that was printed as `s`, with spaces or commas. Arrays side by side become its rows."""
    lists: list[list[Any]] = [[]]
    for token in _TOKEN.findall(checks.text("s", s)):
        if token == "[":
            lists.append([])
        elif token != "]":
            lists[-1].append(_number(token))
        elif len(lists) > 1:
            row = lists.pop()
            lists[-1].append(row)
        else:
            raise checks.expected("s", "an array whose brackets match", s)
    if len(lists) > 1 or not lists[0]:
        raise checks.expected("s", "an array whose brackets match", s)
    try:
        return np.array(lists[0][0] if len(lists[0]) == 1 else lists[0])
    except ValueError:
        raise checks.expected("s", "an array whose rows are equally long", s) from None


def _number(token: str) -> float:
    if token in ("True", "False"):
        return token == "True"
    if "..." in token:
        raise checks.ArgumentError("The array was cut short ('...'). Print it with NumPy's threshold=sys.maxsize.")
    try:
        return int(token) if token.lstrip("+-").isdecimal() else float(token)
    except ValueError:
        raise checks.expected("each value of a printed array", "a number", token) from None


class Statistics:
    """A table, without the rows that are empty after their first cell, or the empty columns after the second."""

    def __init__(
        self,
        data: Iterable[Sequence[Any]],
        header: str,
        field_names: Sequence[str],
        output_handle: Callable[[str], object] = logger.info,
    ) -> None:
        self.data = data if isinstance(data, list) else list(data)
        self.header = header
        self.field_names = field_names
        self.output_handle = output_handle

    def print_stat(self) -> None:
        """Calls `output_handle` with each line."""
        for row in self.data:
            if len(row) != len(self.field_names):
                raise checks.expected("each row", f"as long as field_names ({len(self.field_names)})", row)
        columns = [i for i in range(len(self.field_names)) if i < 2 or any(row[i] for row in self.data)]
        rows = [[str(row[i]) for i in columns] for row in (self.field_names, *(x for x in self.data if any(x[1:])))]
        widths = [max(map(len, cells)) + 2 for cells in zip(*rows, strict=True)]
        for extra in range(max(_LEAST_WIDTH, len(self.header) + 2) - sum(widths) - len(widths) - 1):
            widths[extra % len(widths)] += 1
        rule = f"+{'+'.join('-' * width for width in widths)}+"
        names, *body = (f"|{'|'.join(map(str.center, row, widths))}|" for row in rows)
        for line in f"|{self.header.center(len(rule) - 2, '*')}|", rule, names, rule, *body, rule:
            self.output_handle(line)
