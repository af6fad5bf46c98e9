from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from featherweight.cli import language, shell
from featherweight.cli.reading import with_reading_options

if TYPE_CHECKING:
    from featherweight.engine.report.schema import Report


@with_reading_options
def compress(
    model: shell.Model,
    data: shell.Data,
    eval_data: Annotated[str | None, Option(metavar="PATH", help="Rows to score on. [default: part of --data]")] = None,
    metric: shell.Metric = None,
    max_drop: shell.MaxDrop = None,
    min_score: shell.MinScore = None,
    goal: Annotated[str, Option(metavar="speed|size", help="What to spend the budget on.")] = "speed",
    min_speedup: Annotated[float | None, Option(metavar="X", help="Exit 1 unless it is this much faster.")] = None,
    max_size: Annotated[str | None, Option(metavar="50MB", help="Exit 1 unless it is this small.")] = None,
    methods: Annotated[
        str,
        Option(
            metavar="A,B|all",
            help="What is allowed: quantize (int8), prune (cut heads, neurons, channels, ranks, tokens and pixels), "
            "distill (train what prune leaves; needs torch), or all that the model and the time permit.",
        ),
    ] = "quantize",
    keep_float: Annotated[
        list[str] | None, Option(metavar="REGEX", help="Leave layers whose names match in float. Repeatable.")
    ] = None,
    standard_ops: Annotated[bool, Option("--standard-ops", help="Add no operator specific to ONNX Runtime.")] = False,
    plan: Annotated[
        Path | None, Option(metavar="FILE", help="Apply an earlier run's choices, without a search.")
    ] = None,
    time_limit: Annotated[str | None, Option(metavar="10m", help="Then stop, with the best verified model.")] = None,
    threads: shell.Threads = 1,
    batch: shell.Batch = None,
    target: Annotated[str | None, Option(metavar="CPU", help="x86-avx2, x86-vnni or arm. [default: this CPU]")] = None,
    runtime: shell.Runtime = "onnxruntime",
    ops_library: shell.OpsLibrary = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run that was stopped in --out.")] = False,
    workers: Annotated[
        int | None, Option(metavar="N", help="Calibrate and score on N Dask workers, started on this machine.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Do so on the workers of a running Dask scheduler that you trust.")
    ] = None,
    weights: language.Weights = None,
    group_size: language.GroupSize = None,
    algorithm: language.Algorithm = None,
    context: language.Context = None,
    activations: language.Activations = None,
    out: shell.Out = Path("featherweight-out"),
    json: shell.Json = False,
    **reading: Any,
) -> None:
    """Find the fastest model within an accuracy budget."""
    with shell.working() as progress:
        from featherweight.engine.pipeline.compress import compress

        result = compress(
            model,
            data,
            eval_data=eval_data,
            metric=metric,
            max_drop=max_drop,
            min_score=min_score,
            goal=goal,
            min_speedup=min_speedup,
            max_size=max_size,
            methods=methods,
            keep_float=keep_float,
            standard_ops=standard_ops,
            plan=plan,
            time_limit=time_limit,
            threads=threads,
            batch=batch,
            target=target,
            runtime=runtime,
            ops_library=ops_library,
            resume=resume,
            workers=workers,
            scheduler=scheduler,
            weights=weights,
            group_size=group_size,
            algorithm=algorithm,
            context=context,
            activations=activations,
            out=out,
            progress=progress,
            **reading,
        )
    finish(result.report, out, json=json)


def finish(report: Report, out: Path, *, json: bool) -> None:
    from featherweight.engine.report.terminal import print_summary

    shell.show(report, partial(print_summary, folder=out), json=json)
    if report.missed:
        raise typer.Exit(shell.FAILED)
