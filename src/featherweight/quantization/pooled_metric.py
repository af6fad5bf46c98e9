"""Feeds a metric every row of a loader once, whether the loader is whole or split among the ranks."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from featherweight.data.dataloaders.splitting import each_row_once, splitter_of
from featherweight.engine.core.errors import InputError
from featherweight.metric import BaseMetric
from featherweight.metric.forms import as_array, is_tensor

if TYPE_CHECKING:
    from featherweight.engine.backends.torch.ranks.team import Team

Predict = Callable[[Iterable[Any]], Iterable[tuple[Any, Any]]]
"""From a loader's items to the arguments of a metric's `update`."""


def score(metric: BaseMetric, loader: Iterable[Any], predict: Predict, team: Team | None) -> Any:
    """Every rank's metric gets every rank's predictions, so it need not know of them, and all have the same score."""
    metric.reset()
    count = 0
    with each_row_once(loader, whole=team is None):
        for predictions, labels in _pooled(loader, predict, team) if team else predict(loader):
            metric.update(predictions, labels)
            count += 1
    if not count:
        raise InputError(
            "Expected rows from eval_dataloader, found none. It must start afresh each time it is iterated."
        )
    return metric.result()


def _pooled(loader: Iterable[Any], predict: Predict, team: Team) -> Iterator[tuple[Any, Any]]:
    items = iter(loader)
    first = list(islice(items, 1))
    own = iter(predict(chain(first, items)) if first else ())
    # A script may have split its rows by hand, or given every rank all of them.
    if splitter_of(loader) is None and len(set(team.gather(_digest(first)))) == 1:
        yield from own
        return
    while pairs := [pair for pair in team.gather(next(own, None)) if pair is not None]:
        yield from pairs


def _digest(value: Any) -> bytes:
    if isinstance(value, Mapping | list | tuple):
        content = b"".join(map(_digest, value.values() if isinstance(value, Mapping) else value))
    elif is_tensor(value) or isinstance(value, np.ndarray):
        content = as_array(value).tobytes()
    else:
        content = repr(value).encode() if isinstance(value, str | int | float) else b""
    return hashlib.sha256(content).digest()
