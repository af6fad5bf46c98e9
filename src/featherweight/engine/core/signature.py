"""What a model takes and returns."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: np.dtype
    shape: tuple[int | str, ...] | None
    """A string is a free axis. None means that even the rank is unknown."""

    def __str__(self) -> str:
        axes = "..." if self.shape is None else ", ".join(map(str, self.shape))
        return f"{self.name}: {self.dtype}[{axes}]"


@dataclass(frozen=True)
class Signature:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    @property
    def fixed_batch(self) -> int | None:
        """The only batch size that the model is run with, if its first axis is not free."""
        if isinstance(self._batch, int):
            return self._batch
        # Each row brings its own state, in and out, and that does not lie on the first axis.
        return 1 if any(self.takes_whole(spec) and _has_free_axis(spec) for spec in self.inputs) else None

    def takes_whole(self, spec: TensorSpec) -> bool:
        """Whether the input has axes, but not the batch as its first: a state[2, batch, 128], or scales[3]."""
        if not spec.shape or _has_later_batch(spec):
            return bool(spec.shape)
        return isinstance(spec.shape[0], int) and spec.shape[0] not in (1, self._batch)

    @cached_property
    def _batch(self) -> int | str | None:
        firsts = [(spec.shape[0], spec) for spec in self.inputs if spec.shape and not _has_later_batch(spec)]
        if any(isinstance(size, str) for size, _ in firsts):  # a state or a vector of settings may come first
            firsts = [(size, x) for size, x in firsts if not _is_beside_batch(x)]
        return firsts[0][0] if firsts else None


def _has_free_axis(spec: TensorSpec) -> bool:
    return any(isinstance(size, str) for size in spec.shape or ())


def _has_later_batch(spec: TensorSpec) -> bool:
    named = [str(size).lower() in ("batch", "batch_size") for size in spec.shape or ()]
    return any(named) and not named[0]


def _is_beside_batch(spec: TensorSpec) -> bool:
    shape = spec.shape or ()
    return isinstance(shape[0], int) and shape[0] != 1 and (len(shape) == 1 or isinstance(shape[1], str))
