"""`benchmark.fit` of the 2.x API: times a model in one process or several, each on cores of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

from featherweight.benchmark.instance import Task
from featherweight.benchmark.results import BenchmarkResult, InstanceResult
from featherweight.benchmark.workload import read_workload
from featherweight.config import BenchmarkConfig, checks, options
from featherweight.engine.core.files import Scratch

__all__ = ["BenchmarkResult", "InstanceResult", "fit"]


def fit(
    model: object,
    conf: BenchmarkConfig,
    b_dataloader: Iterable[Any] | None = None,
    b_func: Callable[[Any], object] | None = None,
) -> BenchmarkResult:
    """Logs and returns the model's latency and throughput on `b_dataloader`, or what `b_func(native_model)` measures.

    Each instance gets a copy of the model and of `b_func`. The script is not run again, so it needs no guard.
    """
    # Each instance imports this package, and would wait for the whole engine to load.
    from featherweight.benchmark.launching import run_instances
    from featherweight.benchmark.settings import check_settings, choose_cpus
    from featherweight.benchmark.subjects import open_subject
    from featherweight.quantization.log import Log
    from featherweight.quantization.rows import check_loader

    log = Log()
    checks.instance_of(BenchmarkConfig)("conf", conf).recheck()
    if b_func is None and b_dataloader is None:
        raise checks.ArgumentError("There is nothing to time. Pass b_dataloader, or b_func.")
    if b_func is not None and not callable(b_func):
        raise checks.expected("b_func", "a function that takes the model", b_func)
    check_settings(conf, log, has_loader=b_dataloader is not None, has_function=b_func is not None)
    cpus = choose_cpus(conf, log)
    options.reseed()
    with closing(Scratch()) as scratch:
        subject = open_subject(model, scratch.path, log)
        work = b_func or read_workload(
            subject.batches(check_loader(b_dataloader, "b_dataloader")), b_dataloader, conf, log
        )
        task = Task(subject, work, conf.intra_num_of_threads or len(cpus[0]), conf.inter_num_of_threads)
        result = BenchmarkResult(run_instances(task, cpus, scratch.path, log))
    result.log(conf.model_name)
    return result
