"""Runs featherweight as a user would, with no setting but the budget."""

from __future__ import annotations

import logging
import shutil
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from benchmarks.race.cache import digest, key, model_digest, read_json, write_json
from benchmarks.race.child import run_child
from benchmarks.race.results import Entry, entry_from
from benchmarks.race.rules import MAX_DROP
from benchmarks.race.workload import Workload

log = logging.getLogger(__name__)


def compress(workload: Workload, budget: Sequence[str] = ("--max-drop", f"{MAX_DROP:.0%}")) -> None:
    """Always afresh: this is the code under test."""
    folder = workload.work / "ours"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    log.info("%s: compressing, see %s", workload.name, folder / "compress.log")
    cost, error = run_child(
        [
            *(sys.executable, "-m", "featherweight", "compress", workload.model),
            *("--data", workload.split("calib"), "--eval-data", workload.split("tune")),
            *(*budget, "--threads", "1", "--out", folder / "out"),
        ],
        folder / "compress.log",
    )
    entry = Entry("featherweight", cost=cost, error=error)
    write_json(folder / "build.json", {"inputs": _inputs(workload), "entry": asdict(entry)})
    log.info(
        "%s: featherweight, %.0f s, %.0f MB, %s", workload.name, cost.seconds, cost.peak_bytes / 1e6, error or "done"
    )


def last_run(workload: Workload) -> tuple[Entry | None, list[float] | None]:
    """Its entry, and the original's and the result's accuracy on the tune split, in percent."""
    entry, report = last_report(workload)
    return entry, report and [100 * report[side]["score"] for side in ("original", "result")]


def last_report(workload: Workload) -> tuple[Entry | None, Any]:
    folder = workload.work / "ours"
    record = read_json(folder / "build.json")
    if record is None or record["inputs"] != _inputs(workload):
        return None, None
    entry = entry_from(record["entry"])
    if entry.error:
        return entry, None
    entry.path = str(folder / "out" / "model.onnx")
    return entry, read_json(folder / "out" / "report.json")


def _inputs(workload: Workload) -> str:
    return key(model_digest(workload.model), digest(workload.split("calib")), digest(workload.split("tune")))
