"""The verdict and the before-and-after figures in words, for the terminal and the page alike."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass

from featherweight.engine.report import formatting as fmt
from featherweight.engine.report.schema import BudgetSummary, Environment, Report
from featherweight.engine.tuning.verdict import Baseline

PRECISIONS = {"static": "static int8", "dynamic": "dynamic int8", "weight_only": "int8 weights", "float": "float"}
_RUNTIMES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "torch": "PyTorch", "mxnet": "MXNet"}


@dataclass(frozen=True)
class Comparison:
    name: str
    before: str
    after: str
    change: str


@dataclass(frozen=True)
class Comparisons:
    score: Comparison
    latency: Comparison
    p95: Comparison
    size: Comparison
    integer_kernels: Comparison
    float_kernels: Comparison


def headline(report: Report) -> str:
    if not report.compressed:
        return "Not compressed: the result is the original model"
    rows = compare(report)
    gains = [row.change for row in (rows.latency, rows.size) if row.change not in ("same", fmt.MISSING)]
    if report.budget.goal == "size":
        gains.reverse()
    return f"{' and '.join(gains) or 'Same speed and size'}, within budget"


def compare(report: Report) -> Comparisons:
    metric, old, new = report.budget.metric, report.original, report.result
    score = Comparison(
        fmt.metric_title(metric),
        fmt.score(metric, old.score),
        fmt.score(metric, new.score),
        fmt.score_change(metric, old.score, new.score),
    )
    smaller = fmt.gain(_ratio(old.bytes, new.bytes), "smaller", "larger")
    return Comparisons(
        score=score,
        latency=_times("Latency", old.latency_ms, new.latency_ms, report.speedup),
        p95=_times("Latency, p95", old.p95_ms, new.p95_ms, _ratio(old.p95_ms, new.p95_ms)),
        size=Comparison("Size", fmt.size(old.bytes), fmt.size(new.bytes), smaller),
        integer_kernels=_counts("Integer kernels", old.integer_kernels, new.integer_kernels),
        float_kernels=_counts("Float kernels", old.float_kernels, new.float_kernels),
    )


def limit(budget: BudgetSummary | Baseline) -> str:
    return f"{'at least' if budget.higher_is_better else 'at most'} {fmt.score(budget.metric, budget.limit)}"


def budget_line(budget: BudgetSummary) -> str:
    return budget.description + (f", on {fmt.counted(budget.rows, 'row')}" if budget.rows else "")


def timed_at(environment: Environment) -> str:
    return f"batch {environment.batch}, {fmt.counted(environment.threads, 'thread')}, {environment.cpu}"


def runtime_title(environment: Environment) -> str:
    return _RUNTIMES.get(environment.runtime, environment.runtime)


def runtime(environment: Environment) -> str:
    settings = ", ".join(f"{name} {value}" for name, value in environment.runtime_settings.items())
    return runtime_title(environment) + (f", with its defaults: {settings}" if settings else "")


def precision_name(precision: str) -> str:
    return PRECISIONS.get(precision, precision)


def layer_counts(report: Report) -> dict[str, int]:
    """How many layers have each precision that occurs, the most compressed first."""
    counts = Counter(layer.precision for layer in report.layers)
    return {precision: counts[precision] for precision in (*PRECISIONS, *counts) if counts[precision]}


def _times(name: str, before: float, after: float, speedup: float) -> Comparison:
    return Comparison(name, fmt.milliseconds(before), fmt.milliseconds(after), fmt.gain(speedup, "faster", "slower"))


def _counts(name: str, before: int, after: int) -> Comparison:
    change = f"{after - before:+,}".replace("-", "−") if after != before else "same"
    return Comparison(name, f"{before:,}", f"{after:,}", change)


def _ratio(before: float, after: float) -> float:
    return before / after if after else math.nan
