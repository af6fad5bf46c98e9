"""The closing table."""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from featherweight.engine.report import formatting as fmt
from featherweight.engine.report import language, summary, tables
from featherweight.engine.report.schema import Report, frontier_file
from featherweight.engine.report.text import literal
from featherweight.engine.tuning.trial import Trial


def print_summary(report: Report, console: Console, folder: Path | None) -> None:
    """Prints the verdict, the figures before and after, and where the files are (if `folder` has them)."""
    verdict = summary.headline(report) + (", but a target was missed" if report.missed and report.compressed else "")
    colour = "red" if report.missed else "green" if report.compressed else "yellow"
    tables.print_title(console, report.model)
    console.print(literal(console, verdict, f"bold {colour}"))
    console.print()
    console.print(_figures(report, console))
    tables.print_facts(console, _facts(report), {"Note": "yellow", "Missed": "red"})
    if folder is not None:
        console.print()
        copy = "" if report.compressed else " (a copy of the original)"
        # Soft wrapping keeps a long path in one piece, to be clicked or copied.
        console.print(literal(console, f"Model:  {folder / 'model.onnx'}{copy}"), soft_wrap=True)
        for line in language.files(report, folder):
            console.print(literal(console, line), soft_wrap=True)
        console.print(literal(console, f"Report: {folder / 'report.html'}"), soft_wrap=True)


def summary_text(report: Report) -> str:
    text = io.StringIO()
    print_summary(report, Console(file=text, color_system=None, force_jupyter=False), None)
    return "\n".join(line.rstrip() for line in text.getvalue().strip("\n").splitlines())


def _figures(report: Report, console: Console) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim")
    table.add_column(overflow="fold")
    for title in ("Before", "After", "Change"):
        table.add_column(title, justify="right", overflow="fold")

    def add(*cells: str, style: str = "") -> None:
        table.add_row(*(literal(console, cell) for cell in cells), style=style)

    rows = summary.compare(report)
    add(*astuple(rows.score))
    if report.result.interval is not None:
        add("  95% interval", "", fmt.interval(report.budget.metric, report.result.interval), style="dim")
    add("  limit", "", summary.limit(report.budget), style="dim")
    for row in (*language.compare(report), rows.latency, rows.p95, rows.size, rows.integer_kernels, rows.float_kernels):
        add(*astuple(row))
    return table


def _facts(report: Report) -> Iterator[tuple[str, str]]:
    yield "Budget", summary.budget_line(report.budget)
    yield "Runtime", summary.runtime(report.environment)
    yield "Timed at", summary.timed_at(report.environment)
    if counts := summary.layer_counts(report):
        yield "Layers", ", ".join(f"{count:,} {summary.precision_name(name)}" for name, count in counts.items())
    yield from tables.under("Methods", report.methods)
    yield from tables.under("Inputs", report.inputs)
    yield from tables.under("Outputs", report.outputs)
    yield "Search", f"{fmt.counted(len(report.trials), 'trial')} in {fmt.duration(report.seconds)}"
    yield from tables.under("Others", (_other(report, x) for x in report.trials if x.number in report.frontier))
    yield from language.facts(report)
    yield from (("Note", note) for note in report.notes)
    yield from (("Missed", target) for target in report.missed)


def _other(report: Report, trial: Trial) -> str:
    gain = fmt.size(trial.bytes) if report.budget.goal == "size" else fmt.factor(trial.speedup)
    score = fmt.score(report.budget.metric, trial.score)
    return f"{frontier_file(trial.number)}: {gain}, {score}, {trial.outcome.replace('_', ' ')}"
