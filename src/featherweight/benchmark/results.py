"""What a benchmark measured."""

from __future__ import annotations

import re
import statistics
from dataclasses import dataclass, replace
from typing import Any

from featherweight.utils import logger
from featherweight.utils.text import Statistics

_NUMBER = r"((?:\d+(?:,\d{3})*(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?)"
_MILLISECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1000.0),
    **dict.fromkeys(("us", "μs", "usec", "microsecond", "microseconds"), 1e-3),
    **dict.fromkeys(("ns", "nsec", "nanosecond", "nanoseconds"), 1e-6),
}


@dataclass(frozen=True)
class InstanceResult:
    """With `b_func`, the latency and the throughput are those that it printed, or else None."""

    cpus: list[int]
    seconds: float
    """Of all the timed batches, or of the call to `b_func`."""
    latency_ms: float | None = None
    """Per sample."""
    throughput: float | None = None
    """In samples per second."""
    batch_size: int | None = None
    batch_ms: tuple[float, ...] = ()
    returned: Any = None
    """By `b_func`."""

    @classmethod
    def of_batches(cls, cpus: list[int], times: list[tuple[int, float]]) -> InstanceResult:
        rows, seconds = zip(*times, strict=True)
        latency = sum(seconds) / sum(rows)
        return cls(cpus, sum(seconds), latency * 1000, 1 / latency, max(rows), tuple(x * 1000 for x in seconds))

    def with_figures(self, output: str) -> InstanceResult:
        return self if self.batch_size else replace(self, **printed_figures(output))


def printed_figures(output: str) -> dict[str, Any]:
    """The last lines like "Latency: 1.5 ms" and "Throughput: 660 images/sec", by which 2.x functions report."""
    figures = {}
    for number, unit in re.findall(rf"latency: *{_NUMBER} *(\w*)", output, re.IGNORECASE):
        figures["latency_ms"] = float(number.replace(",", "")) * _MILLISECONDS.get(unit.casefold(), 1)
    for number in re.findall(rf"throughput: *{_NUMBER}", output, re.IGNORECASE):
        figures["throughput"] = float(number.replace(",", ""))
    return figures


@dataclass(frozen=True)
class BenchmarkResult:
    instances: list[InstanceResult]

    @property
    def latency_ms(self) -> float | None:
        """Per sample: the mean of the instances."""
        known = [x.latency_ms for x in self.instances if x.latency_ms is not None]
        return statistics.fmean(known) if len(known) == len(self.instances) else None

    @property
    def throughput(self) -> float | None:
        """In samples per second: the sum of the instances."""
        known = [x.throughput for x in self.instances if x.throughput is not None]
        return sum(known) if len(known) == len(self.instances) else None

    def log(self, model_name: str) -> None:
        """In the words that people search the logs of 2.x for."""
        for number, instance in enumerate(self.instances):
            logger.info(f"Instance {number}, on CPUs {', '.join(map(str, instance.cpus))}: {instance.seconds:.3f} s")
            if instance.batch_size:
                logger.info(f"Batch size = {instance.batch_size}")
                logger.info(f"Latency: {instance.latency_ms:.{_decimals(instance.latency_ms, 3)}f} ms")
                logger.info(f"Throughput: {instance.throughput:.3f} images/sec")
        rows = []
        if self.latency_ms is not None:
            seconds = self.latency_ms / 1000
            rows.append(["Latency average [second/sample]", f"{seconds:.{_decimals(seconds, 6)}f}"])
        if self.throughput is not None:
            rows.append(["Throughput sum [samples/second]", f"{self.throughput:.3f}"])
        if rows:
            header = f"Benchmark Summary{f': {model_name}' * bool(model_name)}"
            Statistics(rows, header, ["Items", "Result"]).print_stat()


def _decimals(value: float | None, least: int) -> int:
    """Enough to show three digits of a small value."""
    return max(least, 2 - int(f"{value:e}".partition("e")[2]))
