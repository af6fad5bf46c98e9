"""One compression, from a checked request to its result. Every door ends here."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.files import Scratch, file_hash
from featherweight.engine.core.graph import Graph
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.core.roles import Artifact, Runtime
from featherweight.engine.core.signature import Arrays
from featherweight.engine.core.store import TensorStore
from featherweight.engine.core.target import Target, resolve_target
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.methods.planner import Planner
from featherweight.engine.pipeline.findings import Findings, build_report
from featherweight.engine.pipeline.loading import example_batch, load_format, usable_signature
from featherweight.engine.pipeline.result import HISTORY, Result
from featherweight.engine.pipeline.runtimes import format_for, probing_runtime, space_for
from featherweight.engine.pipeline.source import Source
from featherweight.engine.pipeline.tutoring import open_tutor
from featherweight.engine.tuning.budget import Budget
from featherweight.engine.tuning.clock import Clock, SearchOver
from featherweight.engine.tuning.history import History, Journal
from featherweight.engine.tuning.judge import FunctionJudge, PairedJudge
from featherweight.engine.tuning.samples import choose_samples
from featherweight.engine.tuning.search import Search
from featherweight.engine.tuning.space import Goal, Space
from featherweight.engine.tuning.workbench import Workbench

# If scoring the original takes longer, a first plain candidate is not worth scoring only to have one early.
_QUICK_SCORING_SECONDS = 60
# Under a time limit it is, unless cuts want the time and the limit is so many scorings long.
_NEGLIGIBLE_SECONDS, _AMPLE_SCORINGS = 10, 4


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


def run_job(job: Job) -> Result:
    clock = Clock(job.progress)
    bench, judge = _prepare(replace(job, progress=clock))
    started = time.monotonic()
    bench.score_original()
    early = _verifies_early(job, time.monotonic() - started)
    for warning in judge.warnings:
        job.progress.note(warning)
    warnings = list(judge.warnings)
    findings = Findings(job.source.name, job.target, job.space, job.batch, bench.baseline, job.started, warnings)
    search = Search(bench, space_for(job.space, bench.planner.stage(Recipe()).model.graph, bench.runtime))
    try:
        # BLAS threads spin between calls, which starves the runtime's threads and spoils timings.
        with clock.limited(job.started, job.goal.seconds), threadpool_limits(1, "blas"):
            bench.replay(job.scratch.path)
            if job.recipe is None:
                search.run(verify_early=early)
            else:
                bench.verify(bench.build(job.recipe, "the given plan"))
    except SearchOver as reason:
        findings.stopped = str(reason)
    except KeyboardInterrupt:
        findings.stopped = "it was interrupted"
        job.progress.note("Interrupted: keeping the best verified model so far.")
    findings.warnings += search.warnings
    findings.slower, findings.replayed = search.slower, job.recipe is not None
    result = Result(bench, job.scratch)
    if job.out:
        result.save_model(job.out)  # before the closing measurements, which a second Ctrl-C may cut short
    result.report = build_report(bench, findings)
    if job.out:
        result.save_report(job.out)
    result.release_scratch()
    return result


def _verifies_early(job: Job, scoring_seconds: float) -> bool:
    if job.goal.kind == "integers":
        return False
    if job.goal.seconds is None:
        return scoring_seconds < _QUICK_SCORING_SECONDS
    return not (job.space.tries_cuts and _NEGLIGIBLE_SECONDS < scoring_seconds < job.goal.seconds / _AMPLE_SCORINGS)


def _prepare(job: Job) -> tuple[Workbench, PairedJudge | FunctionJudge]:
    """Everything that can refuse the input happens here, before any long work."""
    source, scratch, runtime, progress = job.source, job.scratch.path, job.source.runtime, job.progress
    original = source.artifact
    with progress.task("Reading the model"):
        example = example_batch(source, job.data)
        judge = _judge(job, runtime, None)
        judge.check(original.path)
        model = format_for(load_format(source, example, scratch, standard_ops=job.standard_ops), runtime)
        graph = model.graph
    _check_rules(job.space, graph)
    deployed = job.evaluation if isinstance(job.evaluation, Dataset) else job.data
    signature = usable_signature(source, example)
    for_cuts = job.space.tries_cuts if job.recipe is None else bool(job.recipe.cuts)
    # Beside the noise of cuts, that of int8 is slight, so their time is worth more than its last tenth of a dB.
    hurried, rows = for_cuts and job.goal.seconds is not None, job.calibration_rows
    samples = choose_samples(
        job.data, deployed, signature, job.batch, example, graph.work, rows, for_cuts=for_cuts, is_hurried=hurried
    )
    for _ in samples.calibration.read():
        pass  # a bad row is refused now, and not in the middle of the search
    store = TensorStore(scratch / "tensors")
    tutor = open_tutor(samples, job.space, job.recipe, job.target, store, progress)
    planner = Planner(
        model, file_hash(original.path), samples.calibration, job.target, store, progress, samples.fitting, tutor
    )
    if job.recipe is not None:
        planner.check(job.recipe)
    if tutor:
        tutor.check(model)
    history = History((job.out or scratch) / HISTORY)
    judge = _judge(job, runtime, graph, samples.spare)
    bench = Workbench(original, planner, runtime, judge, samples, history, job.goal, job.threads, progress, job.train)
    bench.journal, bench.keeps_frontier, bench.probing = job.journal, job.space.tries_cuts, probing_runtime(runtime)
    return bench, judge


def _judge(
    job: Job, runtime: Runtime, graph: Graph | None, spare: Sequence[Arrays] = ()
) -> PairedJudge | FunctionJudge:
    if not isinstance(job.evaluation, Dataset):
        return FunctionJudge(job.evaluation, job.budget)
    return PairedJudge(
        runtime,
        job.evaluation,
        job.budget,
        batch=job.batch,
        scratch=job.scratch.path,
        progress=job.progress,
        parts=graph.output_parts if graph else None,
        class_names=job.source.class_names,
        spare=spare,
    )


def _check_rules(space: Space, graph: Graph) -> None:
    for rule in space.rules:
        if rule.required and not any(map(rule.matches, graph.layers.values())):
            names = ", ".join(list(graph.layers)[:3])
            raise InputError(f"{rule.source} matches no layer. They are named like {names}; `inspect` lists them all.")
