"""Loaders by framework, and data sets by name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from featherweight.config import checks
from featherweight.config.frameworks import FRAMEWORKS, PYTORCH, check_framework
from featherweight.data import dataloaders
from featherweight.data.dataloaders.numpy_dataloader import NumPyDataLoader
from featherweight.data.dummy import Dummy, EndlessDummy
from featherweight.data.images import ImageFolder, ImagenetRaw
from featherweight.engine.core.extras import require

_DATASETS: dict[str, type] = {
    "dummy": Dummy,
    "dummy_v2": EndlessDummy,
    "ImageFolder": ImageFolder,
    "ImagenetRaw": ImagenetRaw,
}


class _Loaders:
    """No dict, so that torch is imported only for those who ask for its loader."""

    def __getitem__(self, framework: str) -> type:
        if check_framework(framework) in PYTORCH:
            require("A loader for PyTorch", ["torch"], "torch")
            return dataloaders.pytorch_dataloader.PyTorchDataLoader
        return NumPyDataLoader

    def __iter__(self) -> Iterator[str]:
        return iter(FRAMEWORKS)


DATALOADERS = _Loaders()


def DataLoader(
    framework: str,
    dataset: Any,
    batch_size: int = 1,
    collate_fn: Callable[[list[Any]], Any] | None = None,
    last_batch: str = "rollover",
    sampler: Iterable[Any] | None = None,
    batch_sampler: Iterable[Sequence[Any]] | None = None,
    num_workers: int = 0,
    pin_memory: bool = False,
    shuffle: bool = False,
    distributed: bool = False,
) -> Any:
    """A loader of tensors for PyTorch, and of NumPy arrays for the other frameworks."""
    return DATALOADERS[framework](
        dataset,
        batch_size=batch_size,
        collate_fn=collate_fn,
        last_batch=last_batch,
        sampler=sampler,
        batch_sampler=batch_sampler,
        num_workers=num_workers,
        pin_memory=pin_memory,
        shuffle=shuffle,
        distributed=distributed,
    )


class Datasets:
    """The built-in data set classes by name. Every framework has the same ones."""

    def __init__(self, framework: str) -> None:
        self.framework = check_framework(framework)

    def __getitem__(self, name: str) -> type:
        return _DATASETS[checks.one_of(*_DATASETS)("a built-in data set's name", name)]

    def __iter__(self) -> Iterator[str]:
        return iter(_DATASETS)


DATASETS = Datasets
