"""What a script hands to a component before the framework is known."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NoReturn

from featherweight import data, metric
from featherweight.config import checks
from featherweight.data.dataloaders.loading import Loading
from featherweight.experimental.common import criterion
from featherweight.model import Model

__all__ = ["DataLoader", "Metric", "Model", "Postprocess", "criterion"]


class DataLoader:
    """The arguments of `data.DataLoader` without `framework`. A component makes its framework's loader from them."""

    def __init__(self, dataset: Any, batch_size: int = 1, *args: Any, **kwargs: Any) -> None:
        arguments = inspect.signature(data.DataLoader).bind(None, dataset, batch_size, *args, **kwargs)
        arguments.apply_defaults()
        self._loading = Loading.among(arguments.arguments)
        self.dataset, self.batch_size = dataset, batch_size

    def __iter__(self) -> NoReturn:
        raise checks.ArgumentError(
            "A common.DataLoader has no framework, and only a component can read it. "
            "Elsewhere, use data.DataLoader(framework, dataset, ...)."
        )

    def for_framework(self, framework: str) -> Any:
        current: dict[str, Any] = {"dataset": self.dataset, "batch_size": self.batch_size}
        return data.DataLoader(framework, **vars(self._loading) | current)


class Metric(metric.Metric):
    """A metric's class and its arguments."""

    def __init__(self, metric_cls: Callable[..., Any], name: str = "user_metric", **kwargs: Any) -> None:
        super().__init__(name, _class("metric_cls", metric_cls), **kwargs)


class Postprocess:
    """A class and its arguments. Its instance takes and returns the pair (preds, labels), ahead of the metric."""

    def __init__(self, postprocess_cls: Callable[..., Any], name: str = "user_postprocess", **kwargs: Any) -> None:
        self.postprocess_cls, self.name, self.kwargs = _class("postprocess_cls", postprocess_cls), name, kwargs


def _class(name: str, value: Any) -> Callable[..., Any]:
    if not callable(value):
        raise checks.expected(name, "a class", value)
    return value
