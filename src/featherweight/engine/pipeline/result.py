"""What a compression hands back."""

from __future__ import annotations

import os
import re
from functools import cached_property
from pathlib import Path

import onnx

from featherweight.engine.backends.mxnet import is_checkpoint
from featherweight.engine.backends.onnx.files import publish
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.files import Scratch, copy_file, write_text
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.report.json_report import to_json
from featherweight.engine.report.page import to_html
from featherweight.engine.report.schema import Report, frontier_file
from featherweight.engine.tuning.workbench import Workbench

MODEL, PLAN, HISTORY, PAGE, REPORT = "model.onnx", "plan.json", "history.jsonl", "report.html", "report.json"
# Of an MXNet model: its conversion, and its int8 checkpoint with the reports on that.
FLOAT, CHECKPOINT = "float.onnx", "mxnet/model"
COMPANIONS = FLOAT, f"{CHECKPOINT}-symbol.json", f"{CHECKPOINT}-0000.params", f"mxnet/{PAGE}", f"mxnet/{REPORT}"


class Result:
    report: Report

    def __init__(self, bench: Workbench, scratch: Scratch) -> None:
        self.artifact = bench.best.artifact if bench.best else bench.original
        self.plan = bench.best.plan if bench.best else bench.planner.plan(Recipe())
        self._others = {x.trial: x for x in bench.frontier if x.trial and x is not bench.best}
        self.inputs, self.store, self._history = bench.original.files, bench.planner.store, bench.history
        self.companions: Scratch | None = None
        """A folder with those of `COMPANIONS` that go with the model."""
        self._scratch = scratch

    @cached_property
    def model(self) -> onnx.ModelProto:
        """The very model that was verified."""
        return onnx.load(self.artifact.path)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the model, its plan, the history and the reports."""
        check_output_folder(Path(folder), self.inputs)
        self.save_model(Path(folder))
        self.save_report(Path(folder))
        if self.companions:
            save_companions(self.companions.path, Path(folder))

    def save_model(self, folder: Path) -> None:
        for stale in (PAGE, REPORT):  # they would describe another model
            (folder / stale).unlink(missing_ok=True)
        publish(self.artifact, folder / MODEL)
        self.plan.save(folder / PLAN, self.store)
        write_text(folder / HISTORY, self._history.text)
        for file in _frontier_files(folder):
            file.unlink()
        for trial, candidate in self._others.items():
            publish(candidate.artifact, folder / frontier_file(trial))
            write_text((folder / frontier_file(trial)).with_suffix(".json"), candidate.plan.to_json())

    def save_report(self, folder: Path) -> None:
        write_text(folder / REPORT, to_json(self.report))
        write_text(folder / PAGE, to_html(self.report))

    def release_scratch(self) -> None:
        """Deletes the working files, which are many times the size of the result."""
        self.store.keep_only(self.plan.tensor_keys)
        kept = {*self.artifact.files, *(file for x in self._others.values() for file in x.artifact.files)}
        for file in self._scratch.path.iterdir():
            if file.is_file() and file not in kept:
                file.unlink()


def save_companions(source: Path, folder: Path) -> None:
    for name in COMPANIONS:
        if (source / name).exists():
            copy_file(source / name, folder / name)
        else:
            (folder / name).unlink(missing_ok=True)  # it would be another model's


def _frontier_files(folder: Path) -> list[Path]:
    return [
        file for file in folder.glob("frontier/trial-*") if re.fullmatch(r"trial-\d+\.(json|onnx(\.data)?)", file.name)
    ]


def check_output_folder(folder: Path, inputs: tuple[Path, ...]) -> None:
    from_mxnet = any(map(is_checkpoint, inputs))
    earlier = (file.relative_to(folder) for file in _frontier_files(folder))
    for name in (MODEL, PLAN, HISTORY, PAGE, REPORT, *(COMPANIONS if from_mxnet else ()), *earlier):
        if (folder / name).exists() and any(file.exists() and file.samefile(folder / name) for file in inputs):
            raise InputError(f"Writing to {folder} would overwrite the input {folder / name}. Choose another --out.")
    existing = next(parent for parent in (folder, *folder.absolute().parents) if parent.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write to {folder}: {existing} is not a writable folder. Choose another --out.")
