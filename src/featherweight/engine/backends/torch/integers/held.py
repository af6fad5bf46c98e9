"""Values that a converted module holds back from the user's code for as long as only integer kernels need them.

That code gets an ordinary tensor of the right shape with nothing in it yet, and the walk fills it when anything else
reads it. So a convolution can wait for its BatchNorm and its ReLU, and hand integers to the next one, under any
control flow.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass, replace
from typing import Any

import torch

from featherweight.engine.backends.torch.integers.kernels import Integers, Kernel
from featherweight.engine.core.plan import Quantizer


@dataclass(frozen=True)
class Floats:
    values: torch.Tensor

    def floats(self) -> torch.Tensor:
        return self.values


@dataclass(frozen=True)
class Convolution:
    """One that has not run yet."""

    kernel: Kernel
    source: Integers
    factor: Any = None
    offset: Any = None
    relu: bool = False

    def scaled(self, factor: Any, offset: Any) -> Convolution:
        return replace(
            self,
            factor=factor if self.factor is None else self.factor * factor,
            offset=offset if self.offset is None else self.offset * factor + offset,
        )

    def floats(self) -> torch.Tensor:
        return self.kernel(self.source, self.factor, self.offset, None, self.relu)


Held = Floats | Convolution | Integers


def quantized(value: Held, quantizer: Quantizer) -> Integers:
    if isinstance(value, Convolution):
        return Integers(value.kernel(value.source, value.factor, value.offset, quantizer, value.relu), quantizer)
    return Integers.of(value.floats(), quantizer)


class Holder:
    def __init__(self) -> None:
        self._held: dict[int, tuple[weakref.ref[torch.Tensor], Held]] = {}

    def get(self, tensor: torch.Tensor) -> Held | None:
        entry = self._held.get(id(tensor))
        return entry and entry[1]

    def hold(self, tensor: torch.Tensor, value: Held) -> None:
        key, held = id(tensor), self._held
        held[key] = weakref.ref(tensor, lambda _: held.pop(key, None)), value

    def fill(self, tensor: torch.Tensor) -> None:
        if entry := self._held.pop(id(tensor), None):
            tensor.copy_(entry[1].floats())

    def fill_all(self) -> None:
        for reference, _ in list(self._held.values()):
            if (tensor := reference()) is not None:
                self.fill(tensor)


def stand_in(shape: Any, like: torch.Tensor) -> torch.Tensor:
    """In the memory format that float code would have given, which a later `view` may rely on."""
    is_last = len(shape) == like.dim() == 4 and not like.is_contiguous()
    is_last = is_last and like.is_contiguous(memory_format=torch.channels_last)
    memory_format = torch.channels_last if is_last else torch.contiguous_format
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=memory_format)
