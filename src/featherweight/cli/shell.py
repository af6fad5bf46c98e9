"""What every command shares: options, consoles and exit codes."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Annotated

import typer

from featherweight.engine.core.errors import FeatherweightError, InputError

if TYPE_CHECKING:
    from featherweight.engine.core.progress import Progress

FAILED, BAD_INPUT = 1, 2

Model = Annotated[str, typer.Argument(help="An .onnx file, or a Hugging Face folder or id.")]
Data = Annotated[
    str, typer.Option(metavar="PATH", help="An .npz file, an image folder, or a CSV, TSV, JSONL or text file.")
]
Metric = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="accuracy, top5, f1, agreement, sqnr, cosine, mse or module:function. [default: accuracy, or sqnr without labels]",
    ),
]
InputColumns = Annotated[str | None, typer.Option(metavar="A,B", help="The table's input columns, if ambiguous.")]
LabelColumn = Annotated[str | None, typer.Option(metavar="NAME", help="The table's label column, if ambiguous.")]
Threads = Annotated[int, typer.Option(metavar="N", help="The threads that the model is deployed, and so timed, with.")]
Batch = Annotated[int | None, typer.Option(metavar="N", help="The batch size that it is deployed with. [default: 1]")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]


@contextmanager
def working() -> Iterator[Progress]:
    """Shows progress on standard error, and turns the errors that are meant for users into messages and exit codes."""
    from rich.console import Console

    from featherweight.engine.report.live import LiveProgress

    progress = LiveProgress(Console(stderr=True))
    try:
        with redirect_stdout(sys.stderr):  # a user's metric may print, and standard output may be JSON
            yield progress
    except (FeatherweightError, OSError) as error:
        progress.note(f"Error: {error}")
        raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else FAILED) from None
    except KeyboardInterrupt:
        progress.note("Interrupted.")
        raise typer.Exit(FAILED) from None
