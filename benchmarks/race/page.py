"""Puts the tables into a page, and leaves its prose alone."""

from __future__ import annotations

from pathlib import Path

START, END = "<!-- race:start -->", "<!-- race:end -->"


def rewrite(path: Path, tables: str) -> None:
    text = path.read_text("utf-8") if path.exists() else "# Benchmarks\n"
    if START not in text and END not in text:
        text = f"{text.rstrip()}\n\n{START}\n{END}\n"
    before, _, rest = text.partition(START)
    _, end, after = rest.partition(END)
    if not end:
        raise SystemExit(f"{path} needs {START} and then {END}, or neither.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{before}{START}\n\n{tables}\n\n{END}{after}", "utf-8")
