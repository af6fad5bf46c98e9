from __future__ import annotations

from functools import partial
from typing import Annotated

from typer import Option

from featherweight.cli import shell


def inspect(
    model: shell.Model,
    data: Annotated[str | None, Option(metavar="PATH", help="Rows to time it on. [default: made-up inputs]")] = None,
    input_columns: shell.InputColumns = None,
    label_column: shell.LabelColumn = None,
    threads: shell.Threads = 1,
    batch: shell.Batch = None,
    everything: Annotated[bool, Option("--all", help="List every layer and kernel type.")] = False,
    ops_library: shell.OpsLibrary = None,
    json: shell.Json = False,
) -> None:
    """Show where time and bytes go, and what can be quantized."""
    with shell.working() as progress:
        from featherweight.engine.pipeline.inspect import inspect
        from featherweight.engine.report.inspection import print_inspection

        found = inspect(
            model,
            data,
            input_columns=input_columns,
            label_column=label_column,
            threads=threads,
            batch=batch,
            ops_library=ops_library,
            progress=progress,
        )
    shell.show(found, partial(print_inspection, everything=everything), json=json)
