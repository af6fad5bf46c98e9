"""The metric of a component, and the score of a module that it has trained."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from featherweight.config import checks
from featherweight.experimental import common
from featherweight.experimental.settings import Settings
from featherweight.metric import METRICS, BaseMetric
from featherweight.metric.catalog import as_metric
from featherweight.metric.forms import as_array

ACCURACY = "evaluation.accuracy"

Step = Callable[[tuple[Any, Any]], tuple[Any, Any]]


class _Metrics(BaseMetric):
    """Steps of post-processing, then one metric or more. Several give a list of scores, or their weighted sum."""

    def __init__(self, steps: Sequence[Step], metrics: Sequence[BaseMetric], weights: Sequence[float] | None) -> None:
        self._steps, self._metrics, self._weights = steps, metrics, weights
        self.compare_label = getattr(metrics[0], "compare_label", True)
        self.higher_is_better = getattr(metrics[0], "higher_is_better", True)

    def update(self, preds: Any, labels: Any) -> None:
        for step in self._steps:
            preds, labels = step((preds, labels))
        for metric in self._metrics:
            metric.update(preds, labels)

    def result(self) -> Any:
        scores = [metric.result() for metric in self._metrics]
        if self._weights:
            return float(np.dot(self._weights, scores))
        return scores if len(scores) > 1 else scores[0]

    def reset(self) -> None:
        for metric in self._metrics:
            metric.reset()


class Announced(_Metrics):
    """Calls one function before each evaluation, and another after it."""

    def __init__(self, metric: BaseMetric, before: Callable[[], object], after: Callable[[], object]) -> None:
        super().__init__([], [metric], None)
        self._before, self._after = before, after

    def reset(self) -> None:
        self._before()
        super().reset()

    def result(self) -> Any:
        score = super().result()
        self._after()
        return score


def metric_for(settings: Settings, metric: Any, postprocess: Any) -> BaseMetric:
    """The script's `metric` and `postprocess` outrank the config's."""
    metrics, weights = ([as_metric(metric)], None) if metric is not None else _described(settings)
    steps = _steps(settings) if postprocess is None else [as_step(postprocess)]
    return _Metrics(steps, metrics, weights) if steps or weights or len(metrics) > 1 else metrics[0]


def as_step(postprocess: Any) -> Step:
    is_described = isinstance(postprocess, common.Postprocess)
    step = postprocess.postprocess_cls(**postprocess.kwargs) if is_described else postprocess
    if not callable(step) or isinstance(step, type):
        raise checks.expected("postprocess", "a common.Postprocess, or a function of the pair (preds, labels)", step)
    return step


def higher_is_better(settings: Settings, metric: object) -> bool:
    """A built-in metric knows, unless the config says so."""
    if (flags := settings[f"{ACCURACY}.multi_metrics.higher_is_better"]) and metric is not None:
        return bool(flags[0])
    key = "tuning.accuracy_criterion.higher_is_better"
    return bool(settings[key] and (settings.says(key) or getattr(metric, "higher_is_better", True)))


def module_scorer(metric: BaseMetric, loader: Any, module: Any) -> Callable[[Any], Any]:
    """A metric that compares with the float model gets `module` as it is now."""
    from featherweight.engine.backends.torch.integers.converted import in_float
    from featherweight.quantization.batches import score_module

    original = module if getattr(metric, "compare_label", True) else in_float(module).cpu().eval()
    return partial(score_module, metric, loader, original=original)


def _described(settings: Settings) -> tuple[list[BaseMetric], list[float] | None]:
    key = f"{ACCURACY}.multi_metrics" if settings[f"{ACCURACY}.multi_metrics"] else f"{ACCURACY}.metric"
    if key.endswith("multi_metrics") and settings.states(f"{ACCURACY}.metric"):
        raise settings.error(key, f"{ACCURACY} has both metric and multi_metrics. Keep one.")
    named, metrics = dict(settings[key]), []
    weights, flags = named.pop("weight", None), named.pop("higher_is_better", None)
    for name, arguments in named.items():
        if name not in METRICS("pytorch"):
            raise settings.error(f"{key}.{name}", f"{name} is not built in. Set metric or eval_func in the script.")
        with settings.blaming(f"{key}.{name}"):
            metrics.append(as_metric({name: arguments}))
    if not metrics or any(x and len(x) != len(metrics) for x in (weights, flags)):
        raise settings.error(key, f"{key} needs one metric or more, and as many of weight and of higher_is_better.")
    ways = {(getattr(x, "higher_is_better", True), getattr(x, "compare_label", True)) for x in metrics}
    if len(ways) > 1 or len(set(flags or ())) > 1:
        message = f"The metrics of {key} must agree in higher_is_better and compare_label. Or set an eval_func."
        raise settings.error(key, message)
    return metrics, weights


def _steps(settings: Settings) -> list[Step]:
    key = f"{ACCURACY}.postprocess.transform"
    for name in (x for x in settings[key] or () if x != "LabelShift"):
        raise settings.error(f"{key}.{name}", f"{name} is not built in. Set postprocess or eval_func in the script.")
    return [partial(_shift_labels, settings[key].LabelShift)] if settings[key] else []


def _shift_labels(shift: int, sample: tuple[Any, Any]) -> tuple[Any, Any]:
    return sample[0], as_array(sample[1]) - shift
