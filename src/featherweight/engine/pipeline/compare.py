"""`featherweight compare`: scores and times models against an original, as a search does its candidates."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Unpack

from featherweight.engine.core.errors import InputError, RuntimeFailure
from featherweight.engine.core.files import Scratch
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.roles import Kernel
from featherweight.engine.core.signature import Arrays, Signature, TensorSpec
from featherweight.engine.core.target import host_target
from featherweight.engine.data.fitting import listing
from featherweight.engine.data.metrics import MetricFunction
from featherweight.engine.data.readers import open_dataset
from featherweight.engine.data.reading import Guesses
from featherweight.engine.pipeline import options
from featherweight.engine.pipeline.findings import environment
from featherweight.engine.pipeline.loading import (
    example_batch,
    load_format,
    open_as_onnx,
    open_session,
    usable_signature,
)
from featherweight.engine.pipeline.reading_options import ReadingOptions, parse_reading
from featherweight.engine.pipeline.runtimes import Libraries, open_runtime, run_by
from featherweight.engine.pipeline.source import Source
from featherweight.engine.report.comparison import Standing, Standings
from featherweight.engine.tuning.budget import parse_budget
from featherweight.engine.tuning.judge import PairedJudge
from featherweight.engine.tuning.layer_times import count_kernels, profile
from featherweight.engine.tuning.samples import timing_batches
from featherweight.engine.tuning.timing import Timing, race
from featherweight.engine.tuning.verdict import Verdict

_SECONDS_PER_MODEL = 3.0


def compare(
    original: object,
    others: Sequence[object],
    data: object,
    *,
    metric: str | MetricFunction | None = None,
    max_drop: str | float | None = None,
    min_score: float | None = None,
    threads: int = 1,
    batch: int | None = None,
    runtime: str = "onnxruntime",
    ops_library: Libraries = None,
    progress: Progress | None = None,
    **data_options: Unpack[ReadingOptions],
) -> Standings:
    """Every row of `data` is scored. Bad input raises `InputError` before any long work."""
    progress, scratch = progress or Progress(), Scratch()
    options.positive(threads, "--threads")
    reading, runner = parse_reading(data_options), open_runtime(runtime, ops_library)
    sources = [
        run_by(open_as_onnx(model, data, reading, scratch.path, progress), runner) for model in (original, *others)
    ]
    first, signature = sources[0], _common_signature(sources)
    batch = options.deployed_batch(batch, signature)
    dataset = open_dataset(
        data,
        signature,
        scratch=scratch.path,
        preprocessor=first.preprocessor,
        reading=reading,
        guesses=Guesses(progress.note),
    )
    budget = parse_budget(metric, max_drop, min_score, labelled=dataset.labels is not None)
    paths = [source.artifact.path for source in sources]
    with progress.task("Reading the models"):
        example = example_batch(first, dataset)
        batches = timing_batches(dataset, usable_signature(replace(first, signature=signature), example), batch)
        _check_outputs(sources, batches[0])
        # Only SQNR is taken part by part, and finding the parts means loading the graph.
        parts = load_format(first, example, scratch.path).graph.output_parts if budget.metric == "sqnr" else None
        known = partial(PairedJudge, parts=parts, class_names=reading.class_names or first.class_names)
        judge = known(runner, dataset, budget, batch=batch, scratch=scratch.path, progress=progress)
        judge.check(paths[0])

    baseline = judge.baseline(paths[0])
    verdicts = [Verdict(baseline.score, True, baseline.rows)]
    for source in sources[1:]:
        with progress.task(f"Scoring {source.name}"), _blaming(source):
            verdicts.append(judge.judge(source.artifact.path))
    with progress.task("Timing"):
        timings = race([open_session(x, threads) for x in sources], batches, _SECONDS_PER_MODEL * len(sources))
        kernels = [profile(runner, path, batches, threads) for path in paths]
    standings = list(map(_standing, sources, verdicts, timings, kernels))
    measured_on = environment(host_target(), threads, batch, runner)
    return Standings(measured_on, baseline, standings[0], standings[1:], judge.warnings)


def _common_signature(sources: Sequence[Source]) -> Signature:
    """The original's, with each axis fixed that another model fixes."""
    inputs, outputs = sources[0].signature.inputs, sources[0].signature.outputs
    for source in sources[1:]:
        inputs = _narrowed(inputs, source.signature.inputs, "inputs", source)
        _narrowed(outputs, source.signature.outputs, "outputs", source)
    return Signature(inputs, outputs)


def _narrowed(
    expected: Sequence[TensorSpec], found: Sequence[TensorSpec], role: str, source: Source
) -> tuple[TensorSpec, ...]:
    by_name = {spec.name: spec for spec in found}
    common = tuple(both for spec in expected if spec.name in by_name and (both := _both(spec, by_name[spec.name])))
    if not len(common) == len(expected) == len(found):
        raise InputError(
            f"Expected the {role} {listing(expected)} of every model, found {listing(found)} in {source.name}. "
            "Models can be compared only if their inputs and outputs have the same names, types and sizes."
        )
    return common


def _both(one: TensorSpec, other: TensorSpec) -> TensorSpec | None:
    """The tensors that fit the two, or None if there are none."""
    if one.dtype != other.dtype:
        return None
    if one.shape is None or other.shape is None:
        return other if one.shape is None else one
    if len(one.shape) != len(other.shape):
        return None
    axes = list(zip(one.shape, other.shape, strict=True))
    if any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in axes):
        return None
    return replace(one, shape=tuple(b if isinstance(b, int) else a for a, b in axes))


def _check_outputs(sources: Sequence[Source], batch: Arrays) -> None:
    """Runs each model once, since free axes can hide a difference."""
    expected = None
    for source in sources:
        with _blaming(source):
            shapes = {name: list(array.shape) for name, array in open_session(source, 1).run(batch).items()}
        expected = expected or shapes
        if shapes != expected:
            raise InputError(
                f"Expected outputs of the shapes {expected}, as the original's, found {shapes} from {source.name}."
            )


@contextmanager
def _blaming(source: Source) -> Iterator[None]:
    try:
        yield
    except RuntimeFailure as error:
        raise InputError(f"{source.name} fails on this data. {error}") from error


def _standing(source: Source, verdict: Verdict, timing: Timing, kernels: Sequence[Kernel]) -> Standing:
    return Standing(
        source.name,
        verdict.score,
        verdict.interval,
        verdict.within_budget,
        verdict.rows,
        verdict.stopped_early,
        verdict.rows_needed,
        timing.latency_ms,
        timing.p95_ms,
        timing.speedup,
        source.artifact.bytes,
        *count_kernels(kernels),
    )
