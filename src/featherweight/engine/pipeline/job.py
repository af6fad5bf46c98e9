"""One compression, from a checked request to its result. Every door ends here."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from featherweight.engine.backends.isolation.runtime import Worker
from featherweight.engine.core.disk import is_full, needing_room
from featherweight.engine.core.errors import DiskFull, InputError, RuntimeCrash
from featherweight.engine.core.executor import IN_PROCESS, Executor
from featherweight.engine.core.files import Scratch
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.core.roles import Artifact
from featherweight.engine.core.target import Target, resolve_target
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.pipeline import resuming
from featherweight.engine.pipeline.findings import Findings, build_report
from featherweight.engine.pipeline.identity import identity_of
from featherweight.engine.pipeline.old_names import as_named_now
from featherweight.engine.pipeline.output_folder import OutputFolder, check_output_folder
from featherweight.engine.pipeline.preparation import prepare
from featherweight.engine.pipeline.result import Result
from featherweight.engine.pipeline.runtimes import space_for
from featherweight.engine.pipeline.source import Source
from featherweight.engine.tuning.budget import Budget
from featherweight.engine.tuning.checkpoint import EXPORT, Checkpoint
from featherweight.engine.tuning.clock import Clock, SearchOver
from featherweight.engine.tuning.journal import Journal
from featherweight.engine.tuning.search import Search
from featherweight.engine.tuning.space import Goal, Space
from featherweight.engine.tuning.workbench import Workbench

# If scoring the original takes longer, a first plain candidate is not worth scoring only to have one early.
_QUICK_SCORING_SECONDS = 60
# Under a time limit it is, unless cuts want the time and the limit is so many scorings long.
_NEGLIGIBLE_SECONDS, _AMPLE_SCORINGS = 10, 4
INTERRUPTED, _NO_ROOM = "it was interrupted", "the temporary folder was full"


@dataclass
class Job:
    source: Source
    data: Dataset
    """To calibrate on."""
    evaluation: Dataset | Callable[[Path], float]
    """Rows to score on, or a function that scores a written model."""
    budget: Budget
    scratch: Scratch
    goal: Goal = field(default_factory=Goal)
    space: Space = field(default_factory=Space)
    target: Target = field(default_factory=lambda: resolve_target(None))
    recipe: Recipe | None = None
    """Applied without a search."""
    standard_ops: bool = False
    calibration_rows: int | None = None
    threads: int = 1
    batch: int = 1
    out: Path | None = None
    resume: bool = False
    data_paths: tuple[Path | None, ...] = (None, None)
    """Where `data` and `evaluation` were read from, if not from memory."""
    progress: Progress = field(default_factory=Progress)
    started: float = field(default_factory=time.monotonic)
    train: Callable[[Recipe], Artifact] | None = None
    """Trains the model with a recipe simulated. Its result is scored in the place of the post-training one."""
    journal: Journal = field(default_factory=Journal)
    notes: Sequence[str] = ()
    """To end the report's with."""
    executor: Executor = IN_PROCESS


def run_job(job: Job, out: OutputFolder | None = None) -> Result:
    """`out` is `job.out`, if the caller has locked that."""
    if job.out and out is None:
        with closing(OutputFolder(job.out)) as out:
            return run_job(job, out)
    if job.resume and out is None:
        raise InputError("resume=True needs the folder of the run to go on from. Pass it as out.")
    advice = "Free some space there, or set TMPDIR to a larger folder" + ", and add --resume" * bool(out) + "."
    with closing(Worker()) as worker, needing_room(f"the temporary folder {tempfile.gettempdir()}", advice):
        if out:
            return _run_saving(job, out, worker)
        bench, findings = _search(job, worker)
        result = Result.of(bench, job.scratch)
        return _reported(result, job, bench, findings)


def _run_saving(job: Job, out: OutputFolder, worker: Worker) -> Result:
    source, inputs = job.source, tuple(filter(None, job.data_paths))
    revision = source.revision and source.revision()
    if not revision:
        check_output_folder(out.path, inputs := (*inputs, *source.artifact.files))
    with job.progress.task("Hashing the model and the data"):
        identity = identity_of(job, revision)
    checkpoint, notes = resuming.open_checkpoint(out, identity, job.resume, job.started, job.progress)
    if result := resuming.finished_result(checkpoint, out, job.goal.seconds, job.scratch, job.progress):
        result.inputs = inputs
        return result
    if export := checkpoint.kept.get(EXPORT):
        source = replace(source, _write=lambda: export.artifact(out.path, job.scratch.path))
    elif revision:
        checkpoint.keep_export(source.artifact)
    job = replace(job, source=source, journal=checkpoint, notes=[*notes, *job.notes])
    bench, findings = _search(job, worker)
    result = Result.of(bench, job.scratch)
    _save_model(result, out, checkpoint)  # before the closing measurements, which a second Ctrl-C may cut short
    _reported(result, job, bench, findings)
    with out.writing() as staging:
        result.write_report(staging)
    if findings.stopped not in (INTERRUPTED, _NO_ROOM):
        resuming.finish(checkpoint, result, job.goal.seconds)
    return result


def _search(job: Job, worker: Worker) -> tuple[Workbench, Findings]:
    clock = Clock(job.progress)
    bench, judge = prepare(replace(job, progress=clock), worker)
    started = time.monotonic()
    bench.score_original()
    early = bench.remember("verifies early", bool, lambda: _verifies_early(job, time.monotonic() - started))
    for warning in judge.warnings:
        job.progress.note(warning)
    # A resumed run goes on with the time that was left, and is not charged for getting back to here.
    began = time.monotonic() - job.journal.seconds if job.journal.seconds else job.started
    source, warnings = job.source, list(judge.warnings)
    findings = Findings(source.name, source.runtime, job.target, job.space, job.batch, bench.baseline, began, warnings)
    graph = bench.planner.stage(Recipe()).model.graph
    search = Search(bench, space_for(job.space, graph, job.source.runtime))
    # BLAS threads spin between calls, which starves the runtime's threads and spoils timings.
    with threadpool_limits(1, "blas"):
        bench.replay(job.scratch.path)
        try:
            with clock.limited(began, job.goal.seconds):
                if job.recipe is None:
                    search.run(verify_early=early)
                else:
                    bench.verify(bench.build(as_named_now(job.recipe, graph.layers), "the given plan"))
        except (KeyboardInterrupt, Exception) as error:
            findings.stopped = _reason_to_stop(error, bench, job.progress)
            if findings.stopped is None:
                raise
    bench.save()
    bench.discard_all_but()  # which leaves room for the closing measurements
    findings.warnings += search.warnings
    findings.slower, findings.replayed = search.slower, job.recipe is not None
    if source.native is None:
        findings.signature = source.signature
    return bench, findings


def _reason_to_stop(error: BaseException, bench: Workbench, progress: Progress) -> str | None:
    """None unless the search can end with what it has."""
    if isinstance(error, SearchOver):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        progress.note("Interrupted: keeping the best verified model so far.")
        return INTERRUPTED
    if isinstance(error, RuntimeCrash):
        progress.note(str(error))
        return "the runtime crashed outside a trial"
    return _NO_ROOM if bench.best and is_full(error) else None


def _save_model(result: Result, out: OutputFolder, checkpoint: Checkpoint) -> None:
    try:
        with out.writing(replaces_result=True) as staging:
            result.write_model(staging)
    except DiskFull:
        # The checkpoint's copy of the result may be all that stands in its way.
        if not checkpoint.make_room(result.bytes_to_write):
            raise
        with out.writing(replaces_result=True) as staging:
            result.write_model(staging)


def _reported(result: Result, job: Job, bench: Workbench, findings: Findings) -> Result:
    result.inputs = (*bench.original.files, *filter(None, job.data_paths))
    result.report = build_report(bench, findings)
    result.report.notes.extend([*job.executor.notes, *job.notes])
    result.release_scratch()
    return result


def _verifies_early(job: Job, scoring_seconds: float) -> bool:
    if job.goal.kind == "integers":
        return False
    if job.goal.seconds is None:
        return scoring_seconds < _QUICK_SCORING_SECONDS
    return not (job.space.tries_cuts and _NEGLIGIBLE_SECONDS < scoring_seconds < job.goal.seconds / _AMPLE_SCORINGS)
