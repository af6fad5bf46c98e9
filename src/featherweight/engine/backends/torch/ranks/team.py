"""The collectives of a process group. Every rank must make each call, in the same order."""

from __future__ import annotations

import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
import torch.distributed as dist

from featherweight.engine.backends.torch.ranks.board import Board

_BUCKET_BYTES = 2**26


class Team:
    def __init__(self, group: dist.ProcessGroup | None = None) -> None:
        self._group: Any = group or dist.group.WORLD
        self.rank: int = self._group.rank()
        self.size: int = self._group.size()

    @cached_property
    def board(self) -> Board:
        """A new one, which only this object's counterparts on the other ranks share. Making it is a collective."""
        name = self.from_first(uuid.uuid4().hex)
        return Board(dist.PrefixStore(f"featherweight/{name}", self._group.get_group_store()), self.rank, self.size)

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        """In place."""
        with _unseen():
            dist.all_reduce(tensor, group=self._on_host if tensor.is_cpu else self._group)
        return tensor

    def broadcast(self, tensors: Iterable[torch.Tensor]) -> None:
        """Overwrites them with the first rank's."""
        with _unseen():
            for bucket in _buckets(tensors):
                joined = torch.cat([tensor.reshape(-1) for tensor in bucket])
                group = self._on_host if joined.is_cpu else self._group
                group.broadcast(joined.view(torch.uint8), 0).wait()
                parts = joined.split([tensor.numel() for tensor in bucket])
                for tensor, part in zip(bucket, parts, strict=True) if self.rank else ():
                    tensor.copy_(part.view(tensor.shape))

    def gather(self, value: Any) -> list[Any]:
        """Each rank's. Tensors in it must be on the CPU."""
        found = [None] * self.size
        with _unseen():
            dist.all_gather_object(found, value, group=self._on_host)
        return found

    def from_first(self, value: Any) -> Any:
        """Tensors in it must be on the CPU."""
        found = [None if self.rank else value]
        with _unseen():
            dist.broadcast_object_list(found, group=self._on_host, group_src=0)
        return found[0] if self.rank else value

    @cached_property
    def _on_host(self) -> Any:
        """NCCL takes no CPU tensors, and reading its result would make the host wait for the GPU."""
        if any(device.type == "cpu" for device in self._group._device_types):
            return self._group
        if self._group not in _HOST_GROUPS:
            ranks = dist.get_process_group_ranks(self._group)
            is_part = len(ranks) < dist.get_world_size()
            _HOST_GROUPS[self._group] = dist.new_group(ranks, backend="gloo", use_local_synchronization=is_part)
        return _HOST_GROUPS[self._group]


_HOST_GROUPS: dict[dist.ProcessGroup, Any] = {}


@contextmanager
def _unseen() -> Iterator[None]:
    """By autograd, and by a walk that is under way."""
    with torch.no_grad(), torch._C.DisableTorchFunction():
        yield


def _buckets(tensors: Iterable[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    by_kind = defaultdict(list)
    for tensor in (tensor for tensor in tensors if tensor.numel()):
        by_kind[tensor.device, tensor.dtype].append(tensor)
    for alike in by_kind.values():
        bucket, size = [], 0
        for tensor in alike:
            bucket.append(tensor)
            if (size := size + tensor.nbytes) >= _BUCKET_BYTES:
                yield bucket
                bucket, size = [], 0
        if bucket:
            yield bucket
