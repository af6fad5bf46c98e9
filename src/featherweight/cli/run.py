from __future__ import annotations

import builtins
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Annotated, NoReturn

import typer

from featherweight.cli import shell

SETTINGS = {"ignore_unknown_options": True, "allow_interspersed_args": False}


def run(
    arguments: Annotated[list[str], typer.Argument(metavar="SCRIPT [ARGS]... | -m MODULE [ARGS]...")],
) -> None:
    """Run a Neural Compressor 2.x or MindSpore Golden Stick script unchanged.

    It runs as with python, but neural_compressor and mindspore_gs are featherweight's modules.
    """
    run_program(arguments)


def run_program(arguments: Sequence[str]) -> None:
    """Makes the script this process's main program, for good: exit handlers and threads may outlast its last line."""
    start, first_path, sys.argv = _chosen(list(arguments))
    if not sys.flags.safe_path:
        del sys.path[0]  # the command's own folder
    sys.path[:0] = first_path
    import_module("featherweight.alias")
    if sys.platform != "win32":
        # By default the fork server imports the script, before it has heard of the aliases.
        import_module("multiprocessing").set_forkserver_preload(["featherweight.alias"])
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    sys.modules["__main__"] = sys.modules["__mp_main__"] = main
    try:
        start()
    except BaseException as error:
        # Python reports it and picks the exit code, as for any script.
        if not isinstance(error, SystemExit):
            sys.excepthook = partial(_report, sys.excepthook)
        raise


def _chosen(arguments: list[str]) -> tuple[Callable[[], object], list[str], list[str]]:
    """What to call, what goes first on `sys.path`, and `sys.argv`."""
    as_main = runpy._run_module_as_main  # type: ignore[attr-defined]  # what python itself calls
    first, *rest = arguments
    if first == "--" and rest:
        first, *rest = rest
    elif first.startswith("-m"):
        name, *rest = [first[2:], *rest] if first[2:] else rest or [""]
        if not name:
            _refuse("Expected a module's name after -m.")
        return partial(as_main, name), [] if sys.flags.safe_path else [str(Path.cwd())], ["-m", *rest]
    elif first.startswith("-"):
        _refuse(f"Expected a script or -m MODULE, found {first}. The script's own options go after its name.")
    script = Path(first).absolute()
    if pkgutil.get_importer(str(script)) is not None:  # a folder or a zip file
        return partial(as_main, "__main__", False), [str(script)], [first, *rest]
    try:
        source = script.read_bytes()
    except OSError as error:
        _refuse(f"Cannot open {script}: {error.strerror}.")
    folder = [] if sys.flags.safe_path else [str(script.resolve().parent)]
    return partial(_execute, source, os.fspath(script)), folder, [first, *rest]


def _execute(source: bytes, path: str) -> None:
    names = vars(sys.modules["__main__"])
    names.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    exec(compile(source, path, "exec", dont_inherit=True), names)


def _report(
    hook: Callable[..., object], kind: type[BaseException], error: BaseException, frames: TracebackType | None
) -> None:
    """Leaves out the frames that led to the script."""
    entry = frames
    while entry:
        if entry.tb_frame.f_globals is globals():
            frames = entry.tb_next
        entry = entry.tb_next
    hook(kind, error.with_traceback(frames), frames)


def _refuse(message: str) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(shell.BAD_INPUT)
