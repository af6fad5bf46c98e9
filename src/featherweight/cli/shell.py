"""What every command shares: options, consoles and exit codes."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from featherweight.engine.core.errors import FeatherweightError, InputError
from featherweight.engine.core.signals import termination_as_interrupt

if TYPE_CHECKING:
    from rich.console import Console

    from featherweight.engine.core.progress import Progress

FAILED, BAD_INPUT = 1, 2

Model = Annotated[
    str, typer.Argument(help="An .onnx or .pt2 file, a Hugging Face folder or id, or an MXNet -symbol.json file.")
]
Data = Annotated[
    str,
    typer.Option(metavar="PATH", help="An .npz file, a folder of images or arrays, or a CSV, TSV, JSONL or text file."),
]
Metric = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="accuracy, top5, f1, entity_f1, agreement, spearman, sqnr, cosine, mse, perplexity, kl or "
        "module:function. [default: accuracy, sqnr without labels, or perplexity for a language model]",
    ),
]
MaxDrop = Annotated[
    str | None,
    typer.Option(metavar="1%", help="The loss you accept: 1% of the original's score, or 0.01 in its units."),
]
MinScore = Annotated[float | None, typer.Option(metavar="X", help="The worst score you accept, instead.")]
Threads = Annotated[int, typer.Option(metavar="N", help="The threads that the model is deployed, and so timed, with.")]
Batch = Annotated[int | None, typer.Option(metavar="N", help="The batch size that it is deployed with. [default: 1]")]
Runtime = Annotated[
    str, typer.Option(metavar="NAME", help="onnxruntime or openvino: where it is deployed, and so scored and timed.")
]
OpsLibrary = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="A library with the model's custom operators. Repeatable.")
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Where the model and its reports go.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]


@contextmanager
def working() -> Iterator[Progress]:
    """Shows progress on standard error, and turns the errors that are meant for users into messages and exit codes."""
    from rich.console import Console

    from featherweight.engine.report.live import LiveProgress

    progress = LiveProgress(Console(stderr=True))
    try:
        # A user's metric may print, and standard output may be JSON.
        with redirect_stdout(sys.stderr), termination_as_interrupt():
            yield progress
    except (FeatherweightError, OSError) as error:
        progress.note(f"Error: {error}")
        raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else FAILED) from None
    except KeyboardInterrupt:
        progress.note("Interrupted.")
        raise typer.Exit(FAILED) from None


def show(report: Any, print_tables: Callable[[Any, Console], None], *, json: bool) -> None:
    """Prints a command's findings, a dataclass with a `version`, on standard output."""
    from rich.console import Console

    from featherweight.engine.report.json_report import to_json

    if json:
        sys.stdout.write(to_json(report))
    else:
        print_tables(report, Console())


def program() -> str:
    """What to type to run this program. After `make demo` it is in an environment that is not on PATH."""
    from featherweight.engine.core.extras import as_typed

    if shutil.which("featherweight"):
        return "featherweight"
    script = Path(sys.argv[0])
    return as_typed([str(script)] if script.stem == "featherweight" else [sys.executable, "-m", "featherweight"])
