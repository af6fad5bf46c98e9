"""NumPy's functions for tensors, so that the core's arithmetic runs on the device that a model is on."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from featherweight.engine.core.arrays import Array, namespace


def is_host(device: torch.device) -> bool:
    """Whether its statistics are kept in NumPy. Apple's GPUs have no float64, which the core needs."""
    return device.type in ("cpu", "mps")


def device_of(module: torch.nn.Module) -> torch.device:
    return next((parameter.device for parameter in module.parameters()), torch.device("cpu"))


def free_bytes(device: torch.device) -> float:
    """Of a GPU, with what torch holds for reuse. Infinite where that is not known."""
    if device.type != "cuda":
        return math.inf
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def for_core(tensor: torch.Tensor) -> Array:
    """A view of it. On the CPU that is NumPy's, which has the faster small operations and symmetric products."""
    return tensor.detach().cpu().numpy() if is_host(tensor.device) else tensor.detach()


def namespace_on(device: torch.device) -> Any:
    return namespace(None) if is_host(device) else _of(device)


class _Tensors:
    """What is not here has the same name and meaning in torch."""

    is_host = False

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)

    rint = staticmethod(torch.round)
    flip = staticmethod(torch.flip)
    ascontiguousarray = staticmethod(torch.Tensor.contiguous)
    copy = staticmethod(torch.clone)

    def asarray(self, values: Any, dtype: Any = None) -> torch.Tensor:
        values = values if isinstance(values, torch.Tensor) else torch.from_numpy(np.array(values))
        return values.to(self._device, dtype and _dtype(dtype))

    astype = asarray

    def to_host(self, tensor: torch.Tensor) -> np.ndarray:
        return tensor.cpu().numpy()

    def empty(self, shape: Sequence[int], dtype: Any) -> torch.Tensor:
        return torch.empty(shape, dtype=_dtype(dtype), device=self._device)

    def ones(self, size: int, dtype: Any) -> torch.Tensor:
        return torch.ones(size, dtype=_dtype(dtype), device=self._device)

    def eye(self, size: int, dtype: Any) -> torch.Tensor:
        return torch.eye(size, dtype=_dtype(dtype), device=self._device)

    def minimum(self, tensor: torch.Tensor, other: torch.Tensor | float) -> torch.Tensor:
        return tensor.clamp(max=other)

    def maximum(self, tensor: torch.Tensor, other: torch.Tensor | float) -> torch.Tensor:
        return tensor.clamp(min=other)

    def searchsorted(self, ordered: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        return torch.searchsorted(ordered, values.contiguous())

    def argsort(self, tensor: torch.Tensor, kind: str = "stable") -> torch.Tensor:
        return tensor.argsort(stable=True)

    def repeat(self, tensor: torch.Tensor, count: int, axis: int) -> torch.Tensor:
        return tensor.repeat_interleave(count, axis, output_size=count * tensor.shape[axis])

    def pad(self, tensor: torch.Tensor, widths: Sequence[tuple[int, int]]) -> torch.Tensor:
        return torch.nn.functional.pad(tensor, [size for pair in reversed(widths) for size in pair])

    def fill_diagonal(self, matrix: torch.Tensor, values: torch.Tensor | float) -> None:
        matrix.diagonal()[...] = values

    def vdot(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        return (first * second).sum()

    def cholesky(self, matrix: torch.Tensor, *, lower: bool) -> torch.Tensor | None:
        factor, failed = torch.linalg.cholesky_ex(matrix, upper=not lower)
        return None if failed else factor

    def map(self, function: Callable[[Any], Array], items: Iterable[Any]) -> Iterable[Array]:
        return map(function, items)


@cache
def _of(device: torch.device) -> _Tensors:
    return _Tensors(device)


@cache
def _dtype(dtype: Any) -> torch.dtype:
    return dtype if isinstance(dtype, torch.dtype) else torch.from_numpy(np.empty(0, dtype)).dtype


namespace.register(torch.Tensor, lambda tensor: _of(tensor.device))
