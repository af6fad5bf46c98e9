"""Atomic files, pickles and captured output."""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO

from featherweight.config import checks
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.files import atomic_path

PathLike = str | os.PathLike[str]


@contextmanager
def fault_tolerant_file(name: PathLike) -> Iterator[BinaryIO]:
    """Yields a binary file beside `name`, which replaces it only if the block finishes."""
    destination = Path(name).expanduser()
    if destination.is_dir():
        raise checks.ArgumentError(f"Expected a file name, found the folder {destination}.")
    with atomic_path(destination) as partial, partial.open("w+b") as file:
        yield file
        if not file.closed:
            file.flush()
            os.fsync(file.fileno())


def dump_data_to_local(data: object, path: PathLike, filename: PathLike) -> None:
    """Pickles `data` into the folder, which is created. Loading a pickle can run any code, so do not share it."""
    with fault_tolerant_file(Path(path, filename)) as file:
        pickle.dump(data, file)


def load_data_from_pkl(path: PathLike, filename: PathLike) -> Any:
    """Warning: loading a pickle can run any code. Load only files that you wrote yourself, or fully trust."""
    source = Path(path, filename).expanduser()
    with source.open("rb") as file:
        try:
            return pickle.load(file)
        except (pickle.UnpicklingError, EOFError) as error:
            raise InputError(f"{source} is not a whole pickle ({error}). Write it with dump_data_to_local.") from error


class CaptureOutputToFile:
    """Sends a stream's file descriptor to a file within a `with` block, so that native code is captured too."""

    def __init__(self, tmp_file_path: PathLike, stream: IO[Any] = sys.stderr) -> None:
        self._path, self._stream = Path(tmp_file_path).expanduser(), stream
        self._undo = ExitStack()
        try:
            self._descriptor = stream.fileno()
        except (AttributeError, OSError, ValueError):
            # Notebooks and test runners replace the standard streams, but native code still writes to theirs.
            if stream not in (sys.stdout, sys.stderr, _FIRST_STDERR):
                raise checks.expected("stream", "an open file, sys.stdout or sys.stderr", stream) from None
            self._descriptor = 1 if stream is sys.stdout else 2

    def __enter__(self) -> CaptureOutputToFile:
        with self._path.open("wb") as file:
            self._flush()
            original = os.dup(self._descriptor)
            self._undo.callback(os.close, original)
            self._undo.callback(os.dup2, original, self._descriptor)
            self._undo.callback(self._flush)
            os.dup2(file.fileno(), self._descriptor)
        return self

    def __exit__(self, *error: object) -> None:
        self._undo.close()

    def _flush(self) -> None:
        with suppress(ValueError):  # it is closed
            self._stream.flush()


_FIRST_STDERR = sys.stderr  # the default above, whatever has replaced it since
