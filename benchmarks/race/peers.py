"""Builds the peers' files, each once and in a process of its own."""

from __future__ import annotations

import logging
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks.race import machine
from benchmarks.race.cache import key, model_digest, read_json, write_json
from benchmarks.race.child import run_child
from benchmarks.race.recipes import CALIBRATION_ROWS, VALIDATION_ROWS, Recipe
from benchmarks.race.results import OPENVINO, Entry, entry_from
from benchmarks.race.workload import Workload

ROOT = Path(__file__).resolve().parents[2]
log = logging.getLogger(__name__)


class Peers:
    def __init__(self, workload: Workload, recipes: list[Recipe], calibration_rows: int = CALIBRATION_ROWS) -> None:
        self.workload, self.recipes = workload, recipes
        self.calibration = workload.sample("calib", calibration_rows)
        self.validation = workload.sample("tune", VALIDATION_ROWS)
        versions = [machine.version(package) for package in machine.PACKAGES]
        self.inputs = key(model_digest(workload.model), self.calibration.name, self.validation.name, versions)

    def build(self, jobs: int, retry_failed: bool) -> None:
        wanted = [r for r in self.recipes if not (built := self._built(r)) or (built.error and retry_failed)]
        wanted.sort(key=lambda recipe: recipe.time_cap is None)  # the longest first, so that no core idles at the end
        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(self._build, wanted))

    def entries(self) -> list[Entry]:
        """A recipe that was not built is an error: a race without it would flatter featherweight."""
        found = []
        for recipe in self.recipes:
            built = self._built(recipe)
            if built is None:
                raise SystemExit(f"{self.workload.name}: {recipe.name} is not built. Run the stage `peers` first.")
            for runtime in recipe.runtimes:
                label = f"{recipe.label}, in OpenVINO" if runtime == OPENVINO else recipe.label
                path = None if built.error else str(self._folder(recipe) / "model.onnx")
                found.append(replace(built, label=label, runtime=runtime, path=path))
        return [*found, Entry("Not quantized, in OpenVINO", OPENVINO, str(self.workload.model))]

    def _folder(self, recipe: Recipe) -> Path:
        made_from = key(self.inputs, recipe.builder, recipe.settings, recipe.time_cap)
        return self.workload.work / "peers" / f"{recipe.name}-{made_from}"

    def _built(self, recipe: Recipe) -> Entry | None:
        record = read_json(self._folder(recipe) / "build.json")
        return record and entry_from(record)

    def _build(self, recipe: Recipe) -> None:
        folder = self._folder(recipe)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        with tempfile.TemporaryDirectory(dir=folder) as name:
            scratch = Path(name)
            source = scratch / "source.onnx"
            source.symlink_to(self.workload.model)  # ORT writes files beside its input
            files = {"model": source, "calibration": self.calibration, "validation": self.validation}
            paths = {role: str(path) for role, path in (files | {"output": folder / "model.onnx"}).items()}
            write_json(scratch / "order.json", {"builder": recipe.builder, "settings": recipe.settings, "files": paths})
            cost, error = run_child(
                [sys.executable, "-m", "benchmarks.race.builders", "order.json"],
                folder / "build.log",
                time_cap=recipe.time_cap,
                cwd=scratch,
                env={"PYTHONPATH": str(ROOT), "TMPDIR": name},
            )
        note = None if error else (folder / "notes.txt").read_text() or None
        write_json(folder / "build.json", asdict(Entry(recipe.label, cost=cost, error=error, note=note)))
        log.info("%s: %s, %.0f s, %s", self.workload.name, recipe.name, cost.seconds, error or "built")
