from __future__ import annotations

from functools import partial
from typing import Annotated, Any

from typer import Option

from featherweight.cli import shell
from featherweight.cli.reading import with_reading_options


@with_reading_options
def inspect(
    model: shell.Model,
    data: Annotated[str | None, Option(metavar="PATH", help="Rows to time it on. [default: made-up inputs]")] = None,
    threads: shell.Threads = 1,
    batch: shell.Batch = None,
    everything: Annotated[bool, Option("--all", help="List every layer and kernel type.")] = False,
    ops_library: shell.OpsLibrary = None,
    json: shell.Json = False,
    **reading: Any,
) -> None:
    """Show where time and bytes go, and what can be quantized."""
    with shell.working() as progress:
        from featherweight.engine.pipeline.inspect import inspect
        from featherweight.engine.report.inspection import print_inspection

        found = inspect(
            model,
            data,
            threads=threads,
            batch=batch,
            ops_library=ops_library,
            progress=progress,
            **reading,
        )
    shell.show(found, partial(print_inspection, everything=everything), json=json)
