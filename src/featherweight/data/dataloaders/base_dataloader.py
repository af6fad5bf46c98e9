"""What the loaders of all frameworks share."""

from __future__ import annotations

from typing import Any

from featherweight.config import checks


class BaseDataLoader:
    """Any object with `__iter__` and `batch_size` will do as a loader; it need not inherit."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if hasattr(cls, "_generate_dataloader") and "__iter__" not in vars(cls):
            raise checks.ArgumentError(
                f"{cls.__name__} overrides _generate_dataloader, which is never called. "
                "Yield the batches from __iter__, or pass a collate_fn."
            )
