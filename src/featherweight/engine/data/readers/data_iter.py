"""MXNet's `DataIter`, which must be rewound, and yields objects of its own. It is known by its attributes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from featherweight.engine.core.signature import Signature


def is_data_iter(data: object) -> bool:
    return hasattr(data, "provide_data") and hasattr(data, "reset")


def with_plain_items(data: Any, signature: Signature) -> Any:
    """A `DataIter` as a loader of (inputs, label), and anything else as it is."""
    return _Items(data, signature) if is_data_iter(data) else data


class _Items:
    def __init__(self, batches: Any, signature: Signature) -> None:
        self._batches, self._names = batches, [description[0] for description in batches.provide_data]
        self._by_name = all(spec.name in self._names for spec in signature.inputs)
        self.batch_size: int = batches.provide_data[0][1][0]

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        """It is left rewound, since its owner may read it next."""
        self._batches.reset()
        try:
            for batch in self._batches:
                real = slice(-batch.pad if batch.pad else None)  # the last batch is filled up with other rows
                inputs, labels = ([x.asnumpy()[real] for x in part or ()] for part in (batch.data, batch.label))
                named = dict(zip(self._names, inputs, strict=True)) if self._by_name else inputs
                yield named, labels[0] if len(labels) == 1 else labels or None
        finally:
            self._batches.reset()
