from __future__ import annotations

from typing import Annotated, Any

import typer

from featherweight.cli import shell
from featherweight.cli.reading import with_reading_options


@with_reading_options
def compare(
    original: shell.Model,
    others: Annotated[list[str], typer.Argument(metavar="OTHER...", help="Models with the same inputs and outputs.")],
    data: shell.Data,
    metric: shell.Metric = None,
    max_drop: shell.MaxDrop = None,
    min_score: shell.MinScore = None,
    threads: shell.Threads = 1,
    batch: shell.Batch = None,
    runtime: shell.Runtime = "onnxruntime",
    ops_library: shell.OpsLibrary = None,
    json: shell.Json = False,
    **reading: Any,
) -> None:
    """Score and time models against an original.

    With --max-drop or --min-score, exit 1 if any of them misses that budget.
    """
    with shell.working() as progress:
        from featherweight.engine.pipeline.compare import compare
        from featherweight.engine.report.comparison import print_standings

        standings = compare(
            original,
            others,
            data,
            metric=metric,
            max_drop=max_drop,
            min_score=min_score,
            threads=threads,
            batch=batch,
            runtime=runtime,
            ops_library=ops_library,
            progress=progress,
            **reading,
        )
    shell.show(standings, print_standings, json=json)
    is_gate = max_drop is not None or min_score is not None
    if is_gate and not all(other.within_budget for other in standings.others):
        raise typer.Exit(shell.FAILED)
