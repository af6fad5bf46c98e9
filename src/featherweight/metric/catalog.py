"""Metrics by name, and the forms that `eval_metric` may take."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from featherweight.config import checks
from featherweight.config.frameworks import check_framework
from featherweight.metric.base import BaseMetric
from featherweight.metric.built_in import F1, MAE, MSE, RMSE, Accuracy, Loss, TopK
from featherweight.metric.detection import MAP, COCOmAP, VOCmAP
from featherweight.metric.tasks import GLUE, ROC

_BUILT_IN: dict[str, type[BaseMetric]] = {
    "topk": TopK,
    "mAP": MAP,
    **{kind.__name__: kind for kind in (Accuracy, F1, Loss, MAE, MSE, RMSE, COCOmAP, VOCmAP, GLUE, ROC)},
}


class METRICS:
    """The built-in metric classes by name. Every framework has the same ones."""

    def __init__(self, framework: str) -> None:
        self.framework = check_framework(framework)

    def __getitem__(self, name: str) -> type[BaseMetric]:
        return _built_in(name)

    def __iter__(self) -> Iterator[str]:
        return iter(_BUILT_IN)


class Metric:
    """A metric's class and its arguments. Without a class, `name` is that of a built-in."""

    def __init__(self, name: str = "user_metric", metric_cls: Callable[..., Any] | None = None, **kwargs: Any) -> None:
        self.name = name
        self.metric_cls = _built_in(name) if metric_cls is None else metric_cls
        self.kwargs = kwargs


def as_metric(given: Any) -> BaseMetric:
    """The metric object for an `eval_metric`."""
    metric = given
    if isinstance(given, Metric):
        metric = given.metric_cls(**given.kwargs)
    elif isinstance(given, Mapping):
        if len(given) != 1:
            raise checks.expected("eval_metric", "one metric (for several, return a list from eval_func)", given)
        ((name, arguments),) = given.items()
        kind: Callable[..., BaseMetric] = _built_in(name)
        try:
            metric = kind(**arguments or {}) if isinstance(arguments, Mapping | None) else kind(arguments)
        except TypeError as error:
            raise checks.expected(f"eval_metric[{name!r}]", f"the arguments of {name}", arguments) from error
    if isinstance(metric, type) or not all(hasattr(metric, method) for method in ("update", "result", "reset")):
        wanted = "a dict such as {'topk': 1}, a Metric, or an object with update, result and reset"
        raise checks.expected("eval_metric", wanted, metric)
    return metric


def _built_in(name: str) -> type[BaseMetric]:
    return _BUILT_IN[checks.one_of(*_BUILT_IN)("a built-in metric's name", name)]
