"""Orders and groupings of samples. Each can be iterated again, and has a length if its source has one."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from featherweight.config import checks, options
from featherweight.engine.backends.torch.ranks import world_size


class Shuffled:
    """A new order on each pass. It starts over when the process is seeded, as the global generators do.

    A shared one does not: it must stay the same in every process, so that their shares do not overlap.
    """

    def __init__(self, dataset: Any, is_shared: bool) -> None:
        self._dataset, self._is_shared = dataset, is_shared
        self._seeding, self._epoch = (options.random_seed, options.seedings), 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __iter__(self) -> Iterator[int]:
        if not self._is_shared and (seeding := (options.random_seed, options.seedings)) != self._seeding:
            self._seeding, self._epoch = seeding, 0
        order = np.random.default_rng([self._seeding[0], self._epoch]).permutation(len(self))
        self._epoch += 1
        yield from order.tolist()

    def __len__(self) -> int:
        return len(self._dataset)


class Batches:
    def __init__(self, items: Any, size: int, drop_last: bool = False) -> None:
        self._items, self._size, self._drop_last = items, size, drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        items = iter(self._items)
        while len(batch := list(islice(items, self._size))) == self._size:
            yield batch
        if batch and not self._drop_last:
            yield batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self._items), self._size)
        return whole + (rest > 0 and not self._drop_last)


class Share:
    """This process's part of the items."""

    def __init__(self, items: Any) -> None:
        if not world_size():
            raise checks.ArgumentError(
                "distributed=True needs a process group, and there is none. "
                "Call torch.distributed.init_process_group before making the loader, or pass distributed=False."
            )
        self._items, self.rank, self.num_replicas = items, sys.modules["torch.distributed"].get_rank(), world_size()
        self.even_batches = True
        """Whether a short last round repeats items: a process with a step fewer would leave the others waiting."""

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self._items, "set_epoch"):
            self._items.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        rounds = Batches(self._items, self.num_replicas)
        return (items[self.rank % len(items)] for items in rounds if self.even_batches or self.rank < len(items))

    def __len__(self) -> int:
        return len(range(0 if self.even_batches else self.rank, len(self._items), self.num_replicas))
