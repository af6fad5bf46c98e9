"""Reads a job's model and data, and sets up its workbench."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from featherweight.engine.backends.isolation.runtime import Worker
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.backends.openvino.runtime import OpenVinoRuntime
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.files import file_hash
from featherweight.engine.core.graph import Graph
from featherweight.engine.core.roles import Runtime
from featherweight.engine.core.signature import Arrays
from featherweight.engine.core.store import TensorStore
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.methods.planner import Planner
from featherweight.engine.pipeline.loading import example_batch, load_format, usable_signature
from featherweight.engine.pipeline.old_names import as_named_now
from featherweight.engine.pipeline.output_folder import HISTORY
from featherweight.engine.pipeline.runtimes import format_for, probing_runtime
from featherweight.engine.pipeline.tutoring import open_tutor
from featherweight.engine.tuning.function_judge import FunctionJudge
from featherweight.engine.tuning.history import History
from featherweight.engine.tuning.judge import PairedJudge
from featherweight.engine.tuning.probing import Prober
from featherweight.engine.tuning.samples import choose_samples
from featherweight.engine.tuning.space import Space
from featherweight.engine.tuning.workbench import Workbench

if TYPE_CHECKING:
    from featherweight.engine.pipeline.job import Job


def prepare(job: Job, worker: Worker) -> tuple[Workbench, PairedJudge | FunctionJudge]:
    """Everything that can refuse the input happens here, before any long work."""
    source, scratch, runtime, progress = job.source, job.scratch.path, job.source.runtime, job.progress
    original, isolated = source.artifact, _isolated(runtime, worker)
    guarded = replace(source, runtime=isolated, _write=lambda: original)
    with progress.task("Reading the model"):
        example = example_batch(guarded, job.data)
        judge = _judge(job, isolated, None)
        judge.check(original.path)
        model = format_for(load_format(source, example, scratch, standard_ops=job.standard_ops), runtime)
        graph = model.graph
    _check_rules(job.space, graph)
    deployed = job.evaluation if isinstance(job.evaluation, Dataset) else job.data
    signature = usable_signature(guarded, example)
    for_cuts = job.space.tries_cuts if job.recipe is None else bool(job.recipe.cuts)
    # Beside the noise of cuts, that of int8 is slight, so their time is worth more than its last tenth of a dB.
    hurried = job.journal.remember("hurried", bool, lambda: for_cuts and job.goal.seconds is not None)
    rows = job.calibration_rows
    samples = choose_samples(
        job.data, deployed, signature, job.batch, example, graph.work, rows, for_cuts=for_cuts, is_hurried=hurried
    )
    for _ in samples.calibration.read():
        pass  # a bad row is refused now, and not in the middle of the search
    store = TensorStore(scratch / "tensors")
    tutor = open_tutor(samples, job.space, job.recipe, job.target, store, progress)
    hashed, executor = file_hash(original.path), job.executor
    planner = Planner(model, hashed, samples.calibration, job.target, store, progress, samples.fitting, tutor, executor)
    if job.recipe is not None:
        planner.check(as_named_now(job.recipe, graph.layers))
    if tutor:
        tutor.check(model)
    history = History((job.out or scratch) / HISTORY)
    judge = _judge(job, isolated, graph, samples.spare)
    prober = Prober(_isolated(probing_runtime(runtime), worker), original, samples.probe, graph.output_parts, executor)
    bench = Workbench(original, planner, isolated, judge, prober, samples, history, job.goal, job.threads, progress)
    bench.train, bench.journal, bench.keeps_frontier = job.train, job.journal, job.space.tries_cuts
    return bench, judge


def _isolated(runtime: Runtime, worker: Worker) -> Runtime:
    """A framework's own runtime works on objects of this process, and stays here."""
    if type(runtime) is OnnxRuntime:
        return worker.isolate(runtime, runtime.libraries)
    return worker.isolate(runtime) if type(runtime) is OpenVinoRuntime else runtime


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
        executor=job.executor,
    )


def _check_rules(space: Space, graph: Graph) -> None:
    for rule in space.rules:
        if rule.required and not any(map(rule.matches, graph.layers.values())):
            names = ", ".join(list(graph.layers)[:3])
            raise InputError(f"{rule.source} matches no layer. They are named like {names}; `inspect` lists them all.")
