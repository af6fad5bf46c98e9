"""`featherweight.compress`: checks a user's options, and makes a job of them."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from rich.console import Console

from featherweight.engine.backends.huggingface.language.opening import open_causal
from featherweight.engine.backends.mxnet import is_mxnet_model
from featherweight.engine.backends.openvino.model import check_recipe
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.files import Scratch
from featherweight.engine.core.plan import Plan
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.core.target import resolve_target
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.data.metrics import MetricFunction
from featherweight.engine.data.preprocessor import Preprocessor
from featherweight.engine.data.readers import open_dataset
from featherweight.engine.data.reading import Guesses
from featherweight.engine.pipeline import options
from featherweight.engine.pipeline.job import Job, run_job
from featherweight.engine.pipeline.language.compress import LanguageRequest, compress_language
from featherweight.engine.pipeline.language.options import LanguageOptions, Listed
from featherweight.engine.pipeline.output_folder import check_output_folder
from featherweight.engine.pipeline.reading_options import ReadingOptions, parse_reading
from featherweight.engine.pipeline.result import Result
from featherweight.engine.pipeline.runtimes import Libraries, open_runtime, run_by, runtime_name
from featherweight.engine.pipeline.source import Source, export_live, open_source
from featherweight.engine.pipeline.torch_source import open_live
from featherweight.engine.pipeline.workers import Workers
from featherweight.engine.report.formatting import counted
from featherweight.engine.report.live import LiveProgress
from featherweight.engine.tuning.budget import parse_budget
from featherweight.engine.tuning.space import Space

if TYPE_CHECKING:
    from featherweight.engine.pipeline.mxnet_source import MXNetSource

FilePath = str | os.PathLike[str]

# Calibration and probing never use more rows than the first, nor cuts than the second. The last keeps scoring quick.
_ENOUGH_TO_CALIBRATE, _ENOUGH_TO_CUT, _MOST_HELD_OUT = 640, 5000, 2000
_ENOUGH_TO_DISTIL = 50_000


def compress(
    model: object,
    data: object,
    *,
    eval_data: object = None,
    example_inputs: object = None,
    metric: str | MetricFunction | None = None,
    max_drop: str | float | None = None,
    min_score: float | None = None,
    goal: str = "speed",
    min_speedup: float | None = None,
    max_size: str | int | None = None,
    methods: str | Sequence[str] = "quantize",
    keep_float: str | Sequence[str] | None = None,
    standard_ops: bool = False,
    plan: FilePath | None = None,
    time_limit: str | float | None = None,
    threads: int = 1,
    batch: int | None = None,
    target: str | None = None,
    runtime: str = "onnxruntime",
    ops_library: Libraries = None,
    weights: Listed = None,
    group_size: Listed = None,
    algorithm: Listed = None,
    context: int | None = None,
    activations: str | None = None,
    resume: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    out: FilePath | None = None,
    progress: Progress | bool | None = None,
    **data_options: Unpack[ReadingOptions],
) -> Result:
    """The fastest (or smallest) model within the budget, or the original if there is none.

    The options are those of `featherweight compress`. Nothing is written unless `out` is given or the result is saved.
    A torch.nn.Module is called as the data suggests, or as `example_inputs` shows, and is left as it was.
    An MXNet model is converted to ONNX, and `save` also writes it as an int8 checkpoint.
    A causal language model takes text, and `save` also writes its tokenizer and a Hugging Face folder.
    `workers` starts a Dask cluster on this machine, and `scheduler` is the address of a running one.
    `progress=True` shows the work on standard error, and printing the result gives the command's summary.
    Bad input raises `InputError`. A missed `min_speedup` or `max_size` is listed in `result.report.missed`.
    """
    started, progress, scratch = time.monotonic(), _shown(progress), Scratch()
    aim = options.parse_goal(goal, min_speedup, max_size, time_limit)
    space, cpu = options.parse_methods(methods, options.keep_float_rules(keep_float)), resolve_target(target)
    options.positive(threads, "--threads")
    reading, runner = parse_reading(data_options), open_runtime(runtime, ops_library)
    cluster = Workers(workers, scheduler)
    if plan is not None and space.rules:
        raise InputError("--plan already says which layers stay in float. Leave out --keep-float, or edit the plan.")
    recipe = None if plan is None else Plan.load(Path(plan)).recipe
    if recipe and runtime_name(runner) == "openvino":
        check_recipe(recipe)
    aim = replace(aim, must_gain=plan is None)
    folder = None if out is None else Path(out)
    if folder:
        check_output_folder(folder, tuple(filter(None, map(_as_path, (model, data, eval_data, plan)))))

    live = open_live(model, data, example_inputs, reading.input_columns, reading.label_column)
    mxnet = _open_mxnet(model, data)
    language = LanguageOptions(weights, group_size, algorithm, context, activations)
    if mxnet:
        cluster.refuse("an MXNet model", "MXNet runs it in this process. Its float export to ONNX can use workers")
    elif causal := open_causal(model):
        cluster.refuse("a language model", "it is rounded block by block in PyTorch, in this process")
        limits = metric, max_drop, min_score
        request = LanguageRequest(str(model), data, eval_data, limits, language, aim, space, recipe, reading, cpu)
        others = {"--standard-ops": standard_ops, "--runtime": runtime_name(runner) != "onnxruntime"}
        others |= {"--ops-library": bool(ops_library), "--batch": batch not in (None, 1), "--resume": resume}
        request = replace(request, threads=threads, out=folder, progress=progress, started=started)
        return compress_language(causal, request, others | {"--methods": not space.first_modes})
    language.refuse(model)
    with cluster.open(runner, progress) as executor:
        opened = live or mxnet or open_source(model, scratch.path, progress)
        options.deployed_batch(batch, opened.signature)
        read = partial(
            open_dataset,
            signature=opened.signature,
            scratch=scratch.path,
            preprocessor=opened.preprocessor if isinstance(opened, Source) else None,
            reading=reading,
            guesses=Guesses(progress.note),
        )
        paths = _as_path(data), _as_path(data if eval_data is None else eval_data)
        rows, held_out = _read_rows(read, data if isinstance(opened, Source) else opened.data, eval_data, space, recipe)
        if eval_data is None:
            progress.note(f"Holding out {counted(len(held_out), 'row')} of --data to score on.")
        budget = parse_budget(metric, max_drop, min_score, labelled=held_out.labels is not None)

        def job_for(source: Source) -> Job:
            source = run_by(source, runner)
            if reading.class_names:  # for the report
                source.preprocessor = replace(source.preprocessor or Preprocessor(), class_names=reading.class_names)
            job = Job(source, rows, held_out, budget, scratch, aim, space, cpu, recipe, standard_ops, threads=threads)
            job.executor = executor
            size = options.deployed_batch(batch, source.signature)
            return replace(
                job, batch=size, out=folder, resume=resume, data_paths=paths, progress=progress, started=started
            )

        if mxnet:
            from featherweight.engine.pipeline.mxnet_jobs import compress_twice

            return compress_twice(mxnet, rows, cpu, job_for)
        if live:
            opened = export_live(live, (rows, held_out), scratch.path, progress)
        assert isinstance(opened, Source)
        return run_job(job_for(opened))


def _shown(progress: Progress | bool | None) -> Progress:
    return LiveProgress(Console(stderr=True)) if progress is True else progress or Progress()


def _open_mxnet(model: object, data: object) -> MXNetSource | None:
    if not is_mxnet_model(model) and not is_mxnet_model(model := getattr(model, "model", None)):  # as a wrapper has it
        return None
    from featherweight.engine.pipeline.mxnet_source import MXNetSource

    return MXNetSource(model, data)


def _as_path(given: object) -> Path | None:
    return Path(given) if isinstance(given, str | os.PathLike) else None


def _read_rows(
    read: Callable[..., Dataset], data: object, eval_data: object, space: Space, recipe: Recipe | None
) -> tuple[Dataset, Dataset]:
    """Those that methods learn from, with both sides of each pair, and those to score on."""
    enough = _ENOUGH_TO_CUT if space.tries_cuts or (recipe and recipe.cuts) else _ENOUGH_TO_CALIBRATE
    if space.distillation != "no" or (recipe and recipe.distilled):
        enough = _ENOUGH_TO_DISTIL
    if eval_data is None:
        rows, held_out = _hold_out(read(data, limit=enough + _MOST_HELD_OUT), min(enough, _ENOUGH_TO_CUT))
    else:
        rows, held_out = read(data, limit=max(enough, _MOST_HELD_OUT)), read(eval_data)
    return rows.unpaired(), held_out


def _hold_out(data: Dataset, enough: int) -> tuple[Dataset, Dataset]:
    if len(data) < 2:
        raise InputError("Expected at least 2 rows, to calibrate and to score on, found 1. A few hundred work best.")
    data = data.shuffled(seed=1)
    held = min(len(data) - min(len(data) // 2, enough), _MOST_HELD_OUT)
    return data[held:], data[:held]
