"""`training.evaluate`: a metric's score on a loader that may be split among the ranks."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from featherweight.config import checks
from featherweight.metric.catalog import as_metric
from featherweight.model import Model, is_module


def evaluate(model: Any, dataloader: Iterable[Any], metric: object) -> Any:
    """In eval mode. Each row counts once, and every rank that calls it gets the same score.

    `metric` is anything that `fit` takes as `eval_metric`.
    """
    if not is_module(model):
        raise checks.expected("model", "a torch.nn.Module", model)
    from featherweight.quantization.batches import score_module
    from featherweight.quantization.rows import check_loader

    module, scorer = Model(model).unwrapped, as_metric(metric)  # type: ignore[attr-defined]
    if not getattr(scorer, "compare_label", True):
        raise checks.ArgumentError("evaluate has no float model to compare with. Leave out compare_label=False.")
    return score_module(scorer, check_loader(dataloader, "dataloader"), module, module)
