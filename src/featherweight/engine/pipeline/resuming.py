"""Decides what a run takes over from the one before it in its folder, and leaves for the next."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

from featherweight.engine.core.files import Scratch, file_hash
from featherweight.engine.core.plain import from_plain
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.store import TensorStore
from featherweight.engine.pipeline.output_folder import ARRAYS, MODEL, PAGE, PLAN, REPORT, OutputFolder
from featherweight.engine.pipeline.result import Result
from featherweight.engine.report.formatting import counted
from featherweight.engine.report.schema import Report, frontier_file
from featherweight.engine.tuning.checkpoint import RESULT, Checkpoint
from featherweight.engine.tuning.checkpoint_file import MALFORMED, CheckpointFile, Ending
from featherweight.engine.tuning.kept import Kept

_FILE = "checkpoint.jsonl"


def open_checkpoint(
    out: OutputFolder, identity: dict[str, Any], resume: bool, started: float, progress: Progress
) -> tuple[Checkpoint, list[str]]:
    """Also returns, for the report, why saved work could not be used."""
    path, refusal = out.state / _FILE, None
    if resume and (file := CheckpointFile.load(path)):
        saved = Checkpoint(file, out.path, started, progress)
        if changed := [name for name, digest in identity.items() if file.identity.get(name) != digest]:
            refusal = f"{' and '.join(changed)} changed"
        elif not all(kept.is_intact(out.path) for kept in saved.kept.values()):
            refusal = "its files were changed or deleted"
        else:
            return saved, []
    notes = [f"The run in {out.path} was not resumed, since {refusal}. The search started afresh."] * bool(refusal)
    if resume:
        progress.note(notes[0] if notes else f"Nothing was saved in {out.path}, so the search starts afresh.")
    return Checkpoint(CheckpointFile(path, identity), out.path, started, progress), notes


def finished_result(
    checkpoint: Checkpoint, out: OutputFolder, time_limit: float | None, scratch: Scratch, progress: Progress
) -> Result | None:
    """What the folder holds, if its run came to an end and had no less time than this one."""
    ending, root = checkpoint.ending, out.path
    is_over = ending and (root / PAGE).exists() and (time_limit or math.inf) <= (ending.time_limit or math.inf)
    report = _report(root / REPORT, ending.report) if ending and is_over else None
    if report is None:
        if checkpoint.trials:
            progress.note(f"Resuming after {counted(len(checkpoint.trials), 'trial')}.")
        return None
    store, kept = TensorStore(scratch.path / "tensors"), checkpoint.kept
    names = [str(report.chosen_trial or RESULT), *map(str, report.frontier)]
    main, *others = ((kept[x].artifact(root, scratch.path), kept[x].read_plan(root, store)[0]) for x in names)
    result = Result(*main, store, dict(zip(report.frontier, others, strict=True)), checkpoint.trials, scratch)
    result.report = report
    progress.note(f"The run in {root} is finished, so there is nothing to resume.")
    return result


def finish(checkpoint: Checkpoint, result: Result, time_limit: float | None) -> None:
    root = checkpoint.root

    def kept(model: Path, *plan: Path) -> Kept:
        weights = model.with_name(f"{model.name}.data")
        return Kept.of(root, [model, *[weights] * weights.exists()], plan)

    published = {str(result.report.chosen_trial or RESULT): kept(root / MODEL, root / PLAN, root / ARRAYS)}
    for trial in result.others:
        published[str(trial)] = kept(model := root / frontier_file(trial), model.with_suffix(".json"))
    checkpoint.finish(published, Ending(time_limit, file_hash(root / REPORT)))


def _report(path: Path, digest: str) -> Report | None:
    try:
        return from_plain(Report, json.loads(path.read_bytes())) if file_hash(path) == digest else None
    except (OSError, *MALFORMED):
        return None
