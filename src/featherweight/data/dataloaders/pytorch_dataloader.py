"""PyTorch's own loader, with the arguments of the 2.x API."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from featherweight.data.dataloaders.base_dataloader import BaseDataLoader
from featherweight.data.dataloaders.loading import Collate, Loading


class PyTorchDataLoader(DataLoader, BaseDataLoader):
    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        collate_fn: Collate | None = None,
        last_batch: str = "rollover",
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        shuffle: bool = False,
        distributed: bool = False,
    ) -> None:
        loading = Loading.among(locals())
        batching: dict[str, Any] = {"batch_size": int(batch_size), "drop_last": loading.drop_last}
        if batch_sampler is not None:
            batching = {"batch_sampler": loading.own_part(batch_sampler)}
        elif loading.is_indexed:
            # In one process torch shuffles, so that torch.manual_seed decides the order.
            batching |= {"sampler": loading.keys()} if distributed else {"sampler": sampler, "shuffle": shuffle}
        elif not isinstance(dataset, IterableDataset):
            # It knows nothing of workers, so each of several would yield all of it.
            dataset, num_workers = _Stream(loading.own_part(dataset)), min(num_workers, 1)
        elif distributed:
            dataset = _Stream(loading.own_part(dataset))
        super().__init__(dataset, collate_fn=collate_fn, num_workers=num_workers, pin_memory=pin_memory, **batching)
        # Beside a batch sampler torch leaves it None and forbids assignment, but calibration counts rows by it.
        object.__setattr__(self, "batch_size", loading.rows_per_batch)


class _Stream(IterableDataset):
    """Torch iterates only over data sets of this class, and indexes all others."""

    def __init__(self, samples: Any) -> None:
        self._samples = samples

    def __iter__(self) -> Iterator[Any]:
        return iter(self._samples)

    def __len__(self) -> int:
        return len(self._samples)
