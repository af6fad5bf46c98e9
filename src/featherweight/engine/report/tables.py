"""The plain tables that the commands print. Every cell is text, never markup."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from featherweight.engine.report.text import literal

_ENDLESS = 1000


def print_title(console: Console, title: str) -> None:
    console.print()
    console.print(literal(console, title, "bold"), soft_wrap=True)


def print_table(
    console: Console, titles: Sequence[str], rows: Iterable[Sequence[str]], words: Collection[int] = ()
) -> None:
    """The first column names the row. The others hold numbers, except those in `words`. No rows, no table."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), border_style="dim")
    for index, title in enumerate(titles):
        is_number = index > 0 and index not in words
        table.add_column(
            literal(console, title), justify="right" if is_number else "left", overflow="fold", no_wrap=is_number
        )
    for row in rows:
        table.add_row(*(literal(console, cell) for cell in row))
    if table.row_count:
        # In a pipe or a file nothing is folded, so that grep finds whole names.
        options = console.options if console.is_terminal else console.options.update_width(_ENDLESS)
        table.width = console.measure(table, options=options).maximum
        console.print()
        console.print(table, crop=False)


def print_facts(console: Console, facts: Iterable[tuple[str, str]], colours: Mapping[str, str] | None = None) -> None:
    """`colours` go by the label."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in facts:
        colour = (colours or {}).get(label, "")
        grid.add_row(literal(console, label, f"bold {colour}"), literal(console, text, colour))
    console.print()
    console.print(grid)


def under(label: str, lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Facts that share one label."""
    return (("" if index else label, line) for index, line in enumerate(lines))
