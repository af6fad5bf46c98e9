"""`compress` of an MXNet model: an int8 checkpoint for those who stay, and ONNX for those who leave."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from featherweight.engine.backends.mxnet.checkpoints import write_checkpoint
from featherweight.engine.backends.mxnet.export import ConversionFailure
from featherweight.engine.backends.mxnet.model import kernel_target
from featherweight.engine.backends.mxnet.network import Network
from featherweight.engine.backends.mxnet.runtime import thread_count
from featherweight.engine.backends.onnx.files import publish
from featherweight.engine.core.files import Scratch
from featherweight.engine.core.target import Target
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.pipeline.job import INTERRUPTED, Job, run_job
from featherweight.engine.pipeline.mxnet_source import MXNetSource
from featherweight.engine.pipeline.output_folder import CHECKPOINT, FLOAT, OutputFolder, check_output_folder
from featherweight.engine.pipeline.result import Result, save_companions
from featherweight.engine.pipeline.source import Source
from featherweight.engine.report import formatting
from featherweight.engine.report.schema import Report
from featherweight.engine.tuning.space import Goal, Space


def compress_twice(model: MXNetSource, rows: Dataset, cpu: Target, job_for: Callable[[Source], Job]) -> Result:
    """The result is the ONNX model's. Each of the two is held to the budget in its own runtime."""
    companions, target = Scratch(), kernel_target(portable=cpu.limit_pairs)
    with ExitStack() as held:
        scratch = held.enter_context(closing(Scratch()))  # its own, since a job clears away the files of its folder
        job, out = job_for(model.tunable(model.format(rows, scratch.path, target.limit_pairs))), None
        if job.out:
            check_output_folder(job.out, model.files)
            out = held.enter_context(closing(OutputFolder(job.out)))
        try:
            converted = model.converted(rows, job.scratch.path, job.progress)
            publish(converted.artifact, companions.path / FLOAT)
        except ConversionFailure as error:
            if not job.out:
                raise
            converted, failure = None, error
            job.progress.note(f"{error} Going on with the int8 checkpoint alone.")
        goal = Goal("integers", seconds=job.goal.seconds and job.goal.seconds / (2 if converted else 1))
        native = replace(job, goal=goal, target=target, scratch=scratch, threads=thread_count(), recipe=None)
        space = replace(job.space, first_modes=Space.first_modes, tries_cuts=False)  # --methods is about the ONNX model
        # In a folder of its own, from which it can be resumed like any job.
        report = _quantize(replace(native, space=space, out=out.state / "mxnet" if out else None), companions.path)
        scratch.close()
        if out:
            save_companions(companions.path, out)
        if report.stopped == INTERRUPTED:
            raise KeyboardInterrupt
        if converted is None:
            raise ConversionFailure(f"{failure} There is no model.onnx. {_outcome(report, job.out)}") from failure
        note = f"{_outcome(report, job.out)} The float model in ONNX is {Path(job.out or '', FLOAT)}."
        result = run_job(replace(job_for(converted), notes=[note]), out)
    result.companions, result.inputs = companions, model.files
    return result


def _quantize(job: Job, folder: Path) -> Report:
    job.progress.note("Quantizing for MXNet.")
    result, prefix = run_job(job), folder / CHECKPOINT
    if result.report.compressed:
        write_checkpoint(Network.read(result.artifact.path), prefix)
    result.write_report(prefix.parent)
    return result.report


def _outcome(report: Report, out: Path | None) -> str:
    prefix = Path(out or "", CHECKPOINT)
    if not report.compressed:
        return f"No int8 model for MXNet was kept: {prefix.with_name('report.html')} says why."
    return (
        f"The int8 checkpoint for MXNet is {prefix}-symbol.json. It scores {report.result.score:.4g}, "
        f"at {formatting.factor(report.speedup)} the speed of float in MXNet."
    )
