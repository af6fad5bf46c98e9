"""The config of `benchmark.fit`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from featherweight.config import checks
from featherweight.config.checks import Config, Setting
from featherweight.config.frameworks import BACKENDS, DEVICES


def _iteration(name: str, value: Any) -> int:
    if checks.whole(-1)(name, value) == 0:
        raise checks.expected(name, "-1 (the whole loader) or a positive number of batches", value)
    return int(value)


class BenchmarkConfig(Config):
    """`iteration` counts the batches that are run, of which the first `warmup` are not timed."""

    inputs = Setting(checks.list_of(checks.text, empty=True))
    outputs = Setting(checks.list_of(checks.text, empty=True))
    backend = Setting(checks.one_of(*BACKENDS))
    device = Setting(checks.one_of(*DEVICES))
    warmup = Setting(checks.whole(0))
    iteration = Setting(_iteration)
    model_name = Setting(checks.text)
    cores_per_instance = Setting(checks.optional(checks.whole(1)))
    num_of_instance = Setting(checks.optional(checks.whole(1)))
    inter_num_of_threads = Setting(checks.optional(checks.whole(1)))
    intra_num_of_threads = Setting(checks.optional(checks.whole(1)))
    diagnosis = Setting(checks.flag)
    ni_workload_name = Setting(checks.text)

    def __init__(
        self,
        inputs: Sequence[str] = [],
        outputs: Sequence[str] = [],
        backend: str = "default",
        device: str = "cpu",
        warmup: int = 5,
        iteration: int = -1,
        model_name: str = "",
        cores_per_instance: int | None = None,
        num_of_instance: int | None = 1,
        inter_num_of_threads: int | None = None,
        intra_num_of_threads: int | None = None,
        diagnosis: bool = False,
        ni_workload_name: str = "profiling",
    ) -> None:
        self.inputs = inputs
        self.outputs = outputs
        self.backend = backend
        self.device = device
        self.warmup = warmup
        self.iteration = iteration
        self.model_name = model_name
        self.cores_per_instance = cores_per_instance
        self.num_of_instance = num_of_instance
        self.inter_num_of_threads = inter_num_of_threads
        self.intra_num_of_threads = intra_num_of_threads
        self.diagnosis = diagnosis
        self.ni_workload_name = ni_workload_name
