"""Feeds a PyTorch module from a dataloader."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from featherweight.data.dataloaders.splitting import splitter_of
from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.modes import evaluating
from featherweight.engine.backends.torch.ranks.likeness import fingerprint, shared_buffers
from featherweight.engine.backends.torch.ranks.team import Team
from featherweight.engine.backends.torch.samples import kept, rows_in
from featherweight.engine.backends.torch.walking.attachment import without_ranks
from featherweight.engine.core.errors import InputError
from featherweight.metric import BaseMetric
from featherweight.quantization.crew import ranks_in
from featherweight.quantization.pooled_metric import score

_LABELS = "labels", "label"


def calls_from(loader: Iterable[Any], module: torch.nn.Module, name: str) -> Iterator[tuple[Call, Any]]:
    """Each item's call and its label. Which is which is settled by what `forward` accepts."""
    signature, count = inspect.signature(without_ranks(module).forward), 0
    for count, item in enumerate(loader, 1):
        readings = [(Call.of(_as_tensors(inputs)), label) for inputs, label in _readings(item)]
        if (reading := next((x for x in readings if _binds(signature, x[0])), None)) is None:
            raise InputError(
                f"Item {count - 1} of {name} does not fit forward{signature}. A loader yields (input, label), where "
                "the input is a tensor, a tuple of the arguments of forward, or a dict of them by name."
            )
        yield reading
    if not count:
        raise InputError(f"Expected rows from {name}, found none. It must start afresh each time it is iterated.")


def first_calls(loader: Iterable[Any], module: torch.nn.Module, name: str, rows: int) -> list[Call]:
    """Whole batches, until they have that many rows."""
    calls = []
    for call, _ in calls_from(loader, module, name):
        calls.append(kept(call))
        rows -= rows_in(call)
        if rows <= 0:
            break
    return calls


def run_metric(
    metric: BaseMetric,
    loader: Iterable[Any],
    module: torch.nn.Module,
    original: torch.nn.Module,
    team: Team | None = None,
) -> Any:
    device = next((weight.device for weight in module.parameters()), None)

    def predict(items: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
        for call, label in calls_from(items, module, "eval_dataloader"):
            if not getattr(metric, "compare_label", True):
                label = kept(call)(original)
            pair = call.map(lambda tensor: tensor.to(device))(module), label
            # A copy, since pickling a view would send all of its base.
            yield tree_map_only(torch.Tensor, lambda x: x.to("cpu", copy=True), pair) if team else pair

    with torch.no_grad():
        return score(metric, loader, predict, team)


def score_module(metric: BaseMetric, loader: Iterable[Any], module: torch.nn.Module, original: torch.nn.Module) -> Any:
    """Outside `fit`. If the loader is split among the ranks, those that have the same weights score it together."""
    module = without_ranks(module)
    team = None if splitter_of(loader) is None else ranks_in("evaluation", partial(fingerprint, module))
    if team:  # each has the running statistics of its own last batch
        team.broadcast(shared_buffers(module))
    with evaluating(module):
        return run_metric(metric, loader, module, original, team)


def _readings(item: Any) -> list[tuple[Any, Any]]:
    if isinstance(item, Mapping):
        label = next((item[key] for key in _LABELS if key in item), None)
        return [(item, label), ({key: value for key, value in item.items() if key not in _LABELS}, label)]
    if not isinstance(item, list | tuple) or not item:
        return [(item, None)]
    if len(item) == 1:
        return [(item[0], None)]
    labelled = [(item[0], item[1]), ((item[0],), item[1])] if len(item) == 2 else [(item[:-1], item[-1])]
    return [*labelled, (item, None)]


def _binds(signature: inspect.Signature, call: Call) -> bool:
    try:
        signature.bind(*call.args, **call.kwargs)
    except TypeError:
        return False
    return True


def _as_tensors(inputs: Any) -> Any:
    return tree_map_only(np.ndarray, lambda x: torch.from_numpy(x.copy()) if x.dtype.kind in "fiub" else x, inputs)
