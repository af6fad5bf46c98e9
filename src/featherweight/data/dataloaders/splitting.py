"""Finds what splits a loader among the ranks, and makes it yield each row once."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from featherweight.data.dataloaders.sampling import Shuffled
from featherweight.engine.backends.torch.ranks import world_size

# Where our loaders, torch's and Accelerate's keep what they read.
_INNER = "batch_sampler", "sampler", "dataset", "_loader", "_items", "_samples"
_DEEPEST = 5


def splitter_of(loader: Any, depth: int = _DEEPEST) -> Any:
    """Our `Share`, torch's DistributedSampler, one of Accelerate's shards, or None."""
    own = getattr(loader, "__dict__", {})
    if max(_count(own, "num_replicas"), _count(own, "num_processes")) > 1:
        return loader
    parts = (getattr(loader, name, None) for name in _INNER if depth)
    found = (splitter_of(part, depth - 1) for part in parts if part is not None)
    return next((splitter for splitter in found if splitter is not None), None)


@contextmanager
def each_row_once(loader: Any, *, whole: bool) -> Iterator[None]:
    """Without the rows that are repeated to even the shares out. If `whole`, this rank's share is everything."""
    splitter = splitter_of(loader) if world_size() > 1 else None
    own = {} if splitter is None else vars(splitter)
    changes: dict[str, Any] = {"even_batches": False}
    if whole:
        changes |= {"rank": 0, "num_replicas": 1, "process_index": 0, "num_processes": 1}
    if {"total_size", "num_samples", "rank", "dataset"} <= own.keys():
        rows, now = len(own["dataset"]), own | changes
        changes |= {"total_size": rows, "num_samples": len(range(now["rank"], rows, now["num_replicas"]))}
    elif "even_batches" not in own:  # a kind that we do not know is left alone
        changes = {}
    if whole and isinstance(order := own.get("_items"), Shuffled):  # or this rank's would get ahead of the others'
        changes["_items"] = copy.copy(order)
    before = {name: own[name] for name in changes if name in own}
    own.update({name: changes[name] for name in before})
    try:
        yield
    finally:
        own.update(before)


def _count(attributes: dict[str, Any], name: str) -> int:
    return count if isinstance(count := attributes.get(name), int) else 0
