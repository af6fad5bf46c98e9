"""A loader's arguments, checked and resolved in one way for every framework."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, fields
from typing import Any

from featherweight.config import checks
from featherweight.data.dataloaders.sampling import Share, Shuffled

Collate = Callable[[list[Any]], Any]


@dataclass(frozen=True)
class Loading:
    dataset: Any
    batch_size: int
    collate_fn: Collate | None
    last_batch: str
    sampler: Iterable[Any] | None
    batch_sampler: Iterable[Sequence[Any]] | None
    num_workers: int
    pin_memory: bool
    shuffle: bool
    distributed: bool

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Loading:
        """Each loader spells these out in its signature, where users and Lightning look for them."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})

    def __post_init__(self) -> None:
        checks.whole(1)("batch_size", self.batch_size)
        checks.whole(0)("num_workers", self.num_workers)
        checks.one_of("rollover", "discard", "no_rollover")("last_batch", self.last_batch)
        for name in "pin_memory", "shuffle", "distributed":
            checks.flag(name, getattr(self, name))
        if self.collate_fn is not None and not callable(self.collate_fn):
            raise checks.expected("collate_fn", "a function of a list of samples", self.collate_fn)
        _check_repeatable("dataset", self.dataset)
        orders = [name for name in ("sampler", "batch_sampler") if getattr(self, name) is not None]
        for name in orders:
            _check_repeatable(name, getattr(self, name))
        self._check_order(orders + ["shuffle"] * self.shuffle)

    def _check_order(self, orders: list[str]) -> None:
        if len(orders) > 1:
            raise checks.ArgumentError(f"{' and '.join(orders)} each set the order of the samples. Pass only one.")
        if orders and not self.is_indexed:
            raise checks.ArgumentError(
                f"{orders[0]} needs a dataset with __getitem__ and __len__, but this one can only be iterated. "
                f"Leave {orders[0]} out, or read the samples into a list."
            )
        if self.batch_sampler is not None and (self.batch_size != 1 or self.drop_last):
            raise checks.ArgumentError("batch_sampler makes the batches itself. Leave out batch_size and last_batch.")

    @property
    def drop_last(self) -> bool:
        return self.last_batch != "rollover"

    @property
    def is_indexed(self) -> bool:
        # The IterableDataset of torch, and that of Hugging Face, have a __getitem__ that takes no index.
        if any(kind.__name__ == "IterableDataset" for kind in type(self.dataset).__mro__):
            return False
        has_keys = isinstance(self.dataset, Sized) or self.sampler is not None or self.batch_sampler is not None
        return has_keys and hasattr(self.dataset, "__getitem__")

    @property
    def rows_per_batch(self) -> int:
        """1 for a batch sampler that does not say."""
        return int(getattr(self.batch_sampler, "batch_size", None) or self.batch_size)

    def keys(self) -> Iterable[Any]:
        """The order in which to read an indexed data set."""
        if self.sampler is not None:
            return self.own_part(self.sampler)
        return self.own_part(Shuffled(self.dataset, self.distributed) if self.shuffle else range(len(self.dataset)))

    def own_part(self, items: Any) -> Any:
        # A DistributedSampler, bare or inside a batch sampler, has already taken its part.
        is_split = hasattr(getattr(items, "sampler", items), "num_replicas")
        return Share(items) if self.distributed and not is_split else items


def _check_repeatable(name: str, value: object) -> None:
    if isinstance(value, str | bytes | os.PathLike) or not any(hasattr(value, x) for x in ("__iter__", "__getitem__")):
        raise checks.expected(name, "an object with __getitem__ or __iter__", value)
    # An iterator of the user's own class may rewind in __iter__; Python's never do.
    if isinstance(value, Iterator) and type(value).__module__ in ("builtins", "itertools"):
        raise checks.ArgumentError(
            f"A loader is read many times, but {name} is a {type(value).__name__}, which can be read only once. "
            "Pass a list, or an object whose __iter__ starts afresh."
        )
