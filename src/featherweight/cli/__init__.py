"""The `featherweight` command. Each subcommand imports the engine only when it runs, so that --help is quick."""

from __future__ import annotations

import io
import sys
from typing import Annotated

import typer

from featherweight._version import __version__
from featherweight.cli.compare import compare
from featherweight.cli.compress import compress
from featherweight.cli.demo import demo
from featherweight.cli.inspect import inspect
from featherweight.cli.run import SETTINGS, run, run_program

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (compress, demo, inspect, compare):
    app.command()(command)
app.command(context_settings=SETTINGS)(run)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"featherweight {__version__}")
        raise typer.Exit


@app.callback()
def _describe(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """The fastest model within the accuracy loss you accept, with the measurements that prove it."""


def main() -> None:
    if sys.argv[1:2] == ["run"] and sys.argv[2:3] not in ([], ["--help"]):
        run_program(sys.argv[2:])  # outside typer, which would take some of the script's exceptions for its own
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a pipe or a file has a narrow code page
            sys.stdout.reconfigure(errors="backslashreplace")
        app(prog_name="featherweight")
