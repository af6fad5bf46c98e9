"""Brings tensors to the host."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

import numpy as np
import torch

Label = TypeVar("Label")

_BULK_BYTES = 2**27


def storable(tensor: torch.Tensor) -> torch.Tensor:
    """A copy that safetensors takes: it refuses tensors that share memory or are not contiguous."""
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


def in_bulk(
    passes: Iterable[tuple[Label, Mapping[str, torch.Tensor]]],
) -> Iterator[tuple[Label, dict[str, np.ndarray]]]:
    """In order, many passes at a time, so that a GPU is not stopped after each. CPU tensors come at once, uncopied."""
    waiting, size = [], 0
    for label, tensors in passes:
        waiting.append((label, tensors))
        size += sum(tensor.nbytes for tensor in tensors.values() if not tensor.is_cpu)
        if not 0 < size < _BULK_BYTES:
            yield from _fetched(waiting)
            waiting, size = [], 0
    yield from _fetched(waiting)


def _fetched(waiting: list[tuple[Label, Mapping[str, torch.Tensor]]]) -> Iterator[tuple[Label, dict[str, np.ndarray]]]:
    remote = [x for _, tensors in waiting for x in tensors.values() if not x.is_cpu and x.dtype == torch.float32]
    parts = torch.cat([x.flatten() for x in remote]).cpu().split([x.numel() for x in remote]) if remote else ()
    fetched = {id(tensor): part.view(tensor.shape) for tensor, part in zip(remote, parts, strict=True)}
    for label, tensors in waiting:
        yield label, {name: fetched.get(id(x), x).cpu().numpy() for name, x in tensors.items()}
