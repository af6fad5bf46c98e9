"""Reads a benchmark's config: which CPUs each instance gets, and which settings change nothing."""

from __future__ import annotations

from featherweight.config import BenchmarkConfig
from featherweight.config.checks import ArgumentError
from featherweight.quantization.log import Log
from featherweight.utils.machine import physical_cores, usable_cpus

_IDLE = {
    "inputs": "the model has its own",
    "outputs": "the model has its own",
    "diagnosis": "`featherweight inspect` shows where an ONNX model's time goes",
    "ni_workload_name": "nothing is sent to Neural Insights",
}


def check_settings(conf: BenchmarkConfig, log: Log, *, has_loader: bool, has_function: bool) -> None:
    defaults = BenchmarkConfig()
    changed = [name for name, value in vars(defaults).items() if getattr(conf, name) != value]
    for name in changed:
        if name in ("device", "backend"):
            raise ArgumentError(
                f"{name}={getattr(conf, name)!r} is not supported: models are timed on a CPU, with their framework's "
                f"own kernels. Use {name}={getattr(defaults, name)!r}."
            )
        if name in _IDLE:
            log.no_effect(name, _IDLE[name])
        elif has_function and name in ("warmup", "iteration"):
            log.no_effect(name, "b_func runs its own loop")
    if has_function and has_loader:
        log.no_effect("b_dataloader", "b_func runs its own loop")


def choose_cpus(conf: BenchmarkConfig, log: Log) -> list[list[int]]:
    """Each instance's. The two counts are chosen, where they are None, to use all the physical cores."""
    cpus = usable_cpus()
    cores = physical_cores(cpus)
    instances = conf.num_of_instance or max(cores // (conf.cores_per_instance or cores), 1)
    each = conf.cores_per_instance or max(cores // instances, 1)
    if instances * each > len(cpus):
        raise ArgumentError(
            f"num_of_instance × cores_per_instance is {instances} × {each}, but this process may use {len(cpus)} CPUs, "
            f"on {cores} physical cores. Lower one of them, or leave cores_per_instance out."
        )
    if instances * each > cores:
        log.warn(f"There are only {cores} physical cores, so some of the {instances * each} CPUs in use share one.")
    return [cpus[start : start + each] for start in range(0, instances * each, each)]
