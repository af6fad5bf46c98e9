"""Metrics by name, and what is known of each before any model has run."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from featherweight.engine.core.errors import InputError
from featherweight.engine.data.metrics.classification import F1, Agreement, TopK
from featherweight.engine.data.metrics.custom import MetricFunction, import_function
from featherweight.engine.data.metrics.entities import EntityF1
from featherweight.engine.data.metrics.fidelity import MAX_DB, Cosine, Mse, Sqnr
from featherweight.engine.data.metrics.language import Divergence, Perplexity
from featherweight.engine.data.metrics.ranks import RankAgreement, Spearman
from featherweight.engine.data.metrics.scorer import Evidence, Scorer


@dataclass(frozen=True)
class Metric:
    """Has either a `scorer` or a user's `function`."""

    name: str
    scorer: Callable[[Evidence], Scorer] | None = None
    function: MetricFunction | None = None
    span: tuple[float, float] = (-math.inf, math.inf)
    needs_labels: bool = False
    higher_is_better: bool = True


METRICS = {
    metric.name: metric
    for metric in (
        Metric("accuracy", TopK, span=(0, 1), needs_labels=True),
        Metric("f1", F1, span=(0, 1), needs_labels=True),
        Metric("entity_f1", EntityF1, span=(0, 1), needs_labels=True),
        Metric("spearman", Spearman, span=(-1, 1), needs_labels=True),
        Metric("agreement", Agreement, span=(0, 1)),
        Metric("rank_agreement", RankAgreement, span=(-1, 1)),
        Metric("sqnr", Sqnr, span=(-math.inf, MAX_DB)),
        Metric("cosine", Cosine, span=(-1, 1)),
        Metric("mse", Mse, span=(0, math.inf), higher_is_better=False),
        Metric("perplexity", Perplexity, span=(1, math.inf), higher_is_better=False),
        Metric("kl", Divergence, span=(0, math.inf), higher_is_better=False),
    )
}


def find_metric(metric: str | MetricFunction) -> Metric:
    if callable(metric):
        return Metric(metric_name(metric), function=metric)
    if ":" in str(metric):
        return Metric(metric, function=import_function(metric))
    name = str(metric).strip().lower().replace("-", "_")
    if match := re.fullmatch(r"top_?([1-9][0-9]*)", name):
        return Metric(f"top{match[1]}", partial(TopK, k=int(match[1])), span=(0, 1), needs_labels=True)
    if name not in METRICS:
        raise InputError(
            f"Expected one of the metrics {', '.join(METRICS)}, topK (such as top5) or module:function, "
            f"found {metric!r}."
        )
    return METRICS[name]


def metric_name(metric: str | MetricFunction) -> str:
    return metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__)
