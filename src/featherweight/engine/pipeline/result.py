"""What a compression hands back."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing
from functools import cached_property
from pathlib import Path

import onnx

from featherweight.engine.backends.onnx.files import SINGLE_FILE_LIMIT, publish
from featherweight.engine.core.errors import FeatherweightError
from featherweight.engine.core.files import Scratch, copy_file, discard, write_text
from featherweight.engine.core.plan import Plan
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.core.roles import Artifact
from featherweight.engine.core.store import TensorStore
from featherweight.engine.pipeline.output_folder import (
    COMPANIONS,
    FLOAT,
    HISTORY,
    MODEL,
    PAGE,
    PLAN,
    REPORT,
    OutputFolder,
    check_output_folder,
)
from featherweight.engine.report.json_report import to_json
from featherweight.engine.report.page import to_html
from featherweight.engine.report.schema import Report, frontier_file
from featherweight.engine.report.terminal import summary_text
from featherweight.engine.tuning.history import history_text
from featherweight.engine.tuning.kept import COPIES
from featherweight.engine.tuning.trial import Trial
from featherweight.engine.tuning.workbench import Workbench


class Result:
    report: Report

    def __init__(
        self,
        artifact: Artifact,
        plan: Plan,
        store: TensorStore,
        others: Mapping[int, tuple[Artifact, Plan]],
        trials: Sequence[Trial],
        scratch: Scratch,
    ) -> None:
        """`others` are the rest of the frontier, by their trials. All the files are in `scratch`, or are inputs."""
        self.artifact, self.plan, self.store, self.others = artifact, plan, store, others
        self.inputs: tuple[Path, ...] = ()
        self.companions: Scratch | None = None
        """A folder with those of `COMPANIONS` that go with the model."""
        self._trials, self._scratch = trials, scratch

    @classmethod
    def of(cls, bench: Workbench, scratch: Scratch) -> Result:
        best, planner = bench.best, bench.planner
        artifact, plan = (best.artifact, best.plan) if best else (bench.original, planner.plan(Recipe()))
        others = {x.trial: (x.artifact, x.plan) for x in bench.frontier if x.trial and x is not best}
        return cls(artifact, plan, planner.store, others, bench.history.trials, scratch)

    def __str__(self) -> str:
        """The summary that the command prints."""
        return summary_text(self.report)

    @cached_property
    def model(self) -> onnx.ModelProto:
        """The very model that was verified."""
        if self.artifact.side_files and self.artifact.bytes > SINGLE_FILE_LIMIT:
            raise FeatherweightError(f"The model is too large for a ModelProto. Call save(folder), and use {MODEL}.")
        return onnx.load(self.artifact.path)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the model, its plan, the history and the reports."""
        with closing(self._open(Path(folder))) as out:
            if self.companions:
                save_companions(self.companions.path, out)
            with self._replacing(out) as staging:
                self.write_model(staging)
                self.write_report(staging)

    def save_model(self, folder: str | os.PathLike[str]) -> None:
        """Writes the model, its plan and the history. Earlier reports go, since they would describe another model."""
        with closing(self._open(Path(folder))) as out, self._replacing(out) as staging:
            self.write_model(staging)

    def save_report(self, folder: str | os.PathLike[str]) -> None:
        """Writes the reports, and leaves the folder's other files as they are."""
        with closing(OutputFolder(Path(folder))) as out, out.writing() as staging:
            self.write_report(staging)

    @property
    def bytes_to_write(self) -> int:
        """Roughly."""
        arrays = sum(array.nbytes for key in self.plan.tensor_keys for array in self.store.get(key).values())
        models = self.artifact.bytes + sum(artifact.bytes for artifact, _ in self.others.values())
        return models + arrays + 2 * len(self.plan.to_json() + history_text(self._trials))

    def write_model(self, folder: Path) -> None:
        publish(self.artifact, folder / MODEL)
        self.plan.save(folder / PLAN, self.store)
        write_text(folder / HISTORY, history_text(self._trials))
        for trial, (artifact, plan) in self.others.items():
            publish(artifact, folder / frontier_file(trial))
            write_text((folder / frontier_file(trial)).with_suffix(".json"), plan.to_json())

    def write_report(self, folder: Path) -> None:
        write_text(folder / REPORT, to_json(self.report))
        write_text(folder / PAGE, to_html(self.report))

    def release_scratch(self) -> None:
        """Deletes the working files, which are many times the size of the result."""
        self.store.keep_only(self.plan.tensor_keys)
        kept = {*self.artifact.files, *(file for artifact, _ in self.others.values() for file in artifact.files)}
        for file in (*self._scratch.path.iterdir(), *self._scratch.path.glob(f"{COPIES}*/*")):
            if file.is_file() and file not in kept:
                discard(file)

    def _open(self, folder: Path) -> OutputFolder:
        check_output_folder(folder, self.inputs)
        return OutputFolder(folder)

    def _replacing(self, out: OutputFolder) -> AbstractContextManager[Path]:
        return out.writing(replaces_result=True)


def save_companions(source: Path, out: OutputFolder) -> None:
    """If they are another model's than those in the folder, that model's other files go too."""
    names = [name for name in (*COMPANIONS, f"{FLOAT}.data") if (source / name).exists()]
    is_same = FLOAT in names and (out.path / FLOAT).exists() and filecmp.cmp(source / FLOAT, out.path / FLOAT, False)
    with out.writing(replaces_result=not is_same, withdrawn=COMPANIONS) as staging:
        for name in names:
            copy_file(source / name, staging / name)
