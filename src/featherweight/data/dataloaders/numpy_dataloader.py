"""The loader of every framework but PyTorch."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import repeat, takewhile
from typing import Any

from featherweight.config import checks
from featherweight.data.dataloaders.base_dataloader import BaseDataLoader
from featherweight.data.dataloaders.collate import collate
from featherweight.data.dataloaders.loading import Collate, Loading
from featherweight.data.dataloaders.sampling import Batches

_END = object()


class NumPyDataLoader(BaseDataLoader):
    """Workers are threads, so nothing has to be pickled. Only PyTorch has pinned memory."""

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
        self.dataset, self.batch_size = dataset, loading.rows_per_batch
        self.collate_fn, self.num_workers = collate_fn or collate, num_workers
        self._is_indexed = loading.is_indexed
        self._loading = loading
        if batch_sampler is not None:
            self._items = loading.own_part(batch_sampler)
        else:
            self._items = loading.keys() if self._is_indexed else loading.own_part(dataset)

    @property
    def _batches(self) -> Any:
        """By `batch_size` as it now is, since scripts assign it and calibration counts rows by it."""
        if self._loading.batch_sampler is None:
            return Batches(self._items, checks.whole(1)("batch_size", self.batch_size), self._loading.drop_last)
        if self.batch_size != self._loading.rows_per_batch:
            raise checks.ArgumentError("batch_sampler makes the batches itself. Leave batch_size as it was.")
        return self._items

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        if self._is_indexed:
            return _map_ahead(self._fetch, self._batches, self.num_workers)
        # A stream has one position, so one worker at most can read it.
        stream = map(self.collate_fn, self._batches)
        batches = _map_ahead(lambda rest: next(rest, _END), repeat(stream), min(self.num_workers, 1))
        return takewhile(lambda batch: batch is not _END, batches)

    def _fetch(self, keys: Sequence[Any]) -> Any:
        return self.collate_fn([self.dataset[key] for key in keys])


def _map_ahead(function: Callable[[Any], Any], items: Iterable[Any], workers: int) -> Iterator[Any]:
    """In order, and only a few items ahead: the pool's own map would take in all of an endless source."""
    if not workers:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(workers, thread_name_prefix="featherweight-loader")
    pending: deque[Future[Any]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
