"""The folder that a run writes to: one run at a time, and never a model beside another model's files."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from featherweight.engine.backends.mxnet import is_checkpoint
from featherweight.engine.core.disk import is_full, needing_room
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.files import flush_to_disk
from featherweight.engine.core.locks import Busy, Lock

MODEL, PLAN, HISTORY, PAGE, REPORT = "model.onnx", "plan.json", "history.jsonl", "report.html", "report.json"
WEIGHTS, ARRAYS, STATE = "model.onnx.data", "plan.safetensors", ".featherweight"
# Of an MXNet model: its conversion, and its int8 checkpoint with the reports on that.
FLOAT, CHECKPOINT = "float.onnx", "mxnet/model"
COMPANIONS = FLOAT, f"{CHECKPOINT}-symbol.json", f"{CHECKPOINT}-0000.params", f"mxnet/{PAGE}", f"mxnet/{REPORT}"
_RESULT = MODEL, REPORT, PAGE, PLAN, ARRAYS, WEIGHTS
_ADVICE = "Free some space there and add --resume, or choose another --out."


class OutputFolder:
    """Locked from when it is made until it is closed."""

    def __init__(self, path: Path) -> None:
        self.path, self.state = path, path / STATE
        self._made = list(takewhile(lambda x: not x.exists(), (path.absolute(), *path.absolute().parents)))
        with needing_room(path, _ADVICE):
            self._lock = self._locked()
        for leftover in self._leftovers():
            shutil.rmtree(leftover, ignore_errors=True) if leftover.is_dir() else leftover.unlink()

    def close(self) -> None:
        self._lock.release()
        for folder in (self.state, *self._made):
            with suppress(OSError):  # unless it is empty
                folder.rmdir()

    @contextmanager
    def writing(self, *, replaces_result: bool = False, withdrawn: Iterable[str] = ()) -> Iterator[Path]:
        """Yields a folder to fill. Only when all its files are whole do they take their places, the model last."""
        staging = self.state / "staging"
        try:
            with needing_room(self.path, _ADVICE):
                staging.mkdir()
                yield staging
                files = sorted((x for x in staging.rglob("*") if x.is_file()), key=_moving_order)
                for file in files:
                    flush_to_disk(file)
                    (self.path / file.relative_to(staging)).parent.mkdir(parents=True, exist_ok=True)
                old = [*(self.path / x for x in _RESULT), *_frontier_files(self.path)] if replaces_result else []
                for file in sorted([*old, *(self.path / x for x in withdrawn)], key=_moving_order, reverse=True):
                    file.unlink(missing_ok=True)
                for file in files:
                    file.replace(self.path / file.relative_to(staging))
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def _locked(self) -> Lock:
        try:
            with suppress(FileNotFoundError):  # a run that is ending may take the empty folder away
                self.state.mkdir(parents=True, exist_ok=True)
                return Lock(self.state / "lock")
            self.state.mkdir(parents=True, exist_ok=True)
            return Lock(self.state / "lock")
        except Busy:
            raise InputError(f"Another run is writing to {self.path}. Wait for it, or choose another --out.") from None
        except OSError as error:
            if is_full(error):
                raise
            raise InputError(f"Cannot write to {self.path}: {error.strerror}. Choose another --out.") from error

    def _leftovers(self) -> Iterator[Path]:
        """Of killed runs, and those of earlier releases too."""
        yield from (*self.state.glob("staging"), *self.state.glob(".*.partial"))
        names = "|".join(re.escape(Path(name).name) for name in (*_RESULT, HISTORY, *COMPANIONS))
        ours = re.compile(rf"\.({names}|trial-\d+\.\w+)\.\d+\.partial|\.partial[a-z0-9_]{{8}}")
        for place in ("", "frontier/", "mxnet/"):
            yield from [x for x in self.path.glob(f"{place}.*partial*") if ours.fullmatch(x.name)]


def _moving_order(file: Path) -> tuple[bool, ...]:
    """A file by which a model is opened comes after those that it needs."""
    is_model = file.name.endswith((".onnx", "-symbol.json", "model.safetensors"))
    return file.name == MODEL, is_model, file.name == REPORT


def _frontier_files(folder: Path) -> list[Path]:
    return [
        file for file in folder.glob("frontier/trial-*") if re.fullmatch(r"trial-\d+\.(json|onnx(\.data)?)", file.name)
    ]


def check_output_folder(folder: Path, inputs: tuple[Path, ...]) -> None:
    """Refuses a folder that cannot be written, or where writing would change one of the input files or folders."""
    inputs, advice = tuple(x for x in inputs if x.exists()), "Choose another --out."
    names = *_RESULT, HISTORY, *(COMPANIONS if any(map(is_checkpoint, inputs)) else ())
    for file in (*(folder / name for name in names), *_frontier_files(folder)):
        if file.exists() and any(map(file.samefile, inputs)):
            raise InputError(f"Writing to {folder} would overwrite the input {file}. {advice}")
    above = [x for x in (folder.resolve(), *folder.resolve().parents) if x.exists()]
    for path in inputs:
        if path.resolve().is_relative_to((folder / STATE).resolve()):
            raise InputError(f"Writing to {folder} would overwrite the input {path}. {advice}")
        # A folder inside a model's is never read, but one among images would be taken for a class.
        barred = [x for x in above[:1] if folder.exists()] if (path / "config.json").is_file() else above
        if path.is_dir() and any(map(path.samefile, barred)):
            raise InputError(f"Writing to {folder} would change the input folder {path}. Choose an --out outside it.")
    if not above[0].is_dir() or not os.access(above[0], os.W_OK | os.X_OK):
        raise InputError(f"Cannot write to {folder}: {above[0]} is not a writable folder. {advice}")
