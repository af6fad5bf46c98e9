"""Calls to a module as the engine's rows. A row is only a call's number, so any arguments will do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from featherweight.engine.backends.torch.calls import Call, tensors_in
from featherweight.engine.backends.torch.modes import evaluating
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays, Signature, TensorSpec

_FEWEST_SAMPLED, _MOST_SAMPLED, _SAMPLED_BYTES = 4, 2000, 500_000_000

NUMBER = "call"
SIGNATURE = Signature((TensorSpec(NUMBER, np.dtype(np.int64), (1,)),), ())


class Calls:
    labels = None

    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls = list(calls)

    def __len__(self) -> int:
        return len(self._calls)

    def __iter__(self) -> Iterator[Call]:
        return (call.map(torch.clone) for call in self._calls)

    def read(self, indices: Sequence[int]) -> Arrays:
        return {NUMBER: np.array(indices, np.int64)}

    def describe(self, index: int) -> str:
        return f"sample {index}"

    def of(self, batch: Arrays) -> Call:
        """A copy, since a module may overwrite its inputs."""
        return self._calls[batch[NUMBER].item()].map(torch.clone)


def rows_in(call: Call) -> int:
    return next((len(tensor) for tensor in call.tensors if tensor.dim()), 1)


def kept(call: Call, device: str | None = "cpu") -> Call:
    """Loaders reuse their buffers. Without a device, the copies stay where the tensors are."""
    with torch.inference_mode(False):
        return call.map(lambda tensor: tensor.detach().to(device, copy=True))


@contextmanager
def recording(module: torch.nn.Module, rows: int) -> Iterator[list[Call]]:
    """Collects the first calls to the module, until they have that many rows."""
    calls: list[Call] = []

    def record(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if sum(map(rows_in, calls)) < rows:
            calls.append(kept(Call(args, dict(kwargs))))

    with module.register_forward_pre_hook(record, with_kwargs=True, prepend=True):
        yield calls


@contextmanager
def sampling(module: torch.nn.Module) -> Iterator[list[Call]]:
    """Collects every call to the module or, once they fill the memory allowed, an even sample of them."""
    calls: list[Call] = []
    seen, rng = 0, np.random.default_rng(0)

    def record(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        nonlocal seen
        call, seen = Call(args, dict(kwargs)), seen + 1
        size = sum(tensor.nbytes for tensor in call.tensors)
        if len(calls) < _FEWEST_SAMPLED or (len(calls) < _MOST_SAMPLED and size * len(calls) < _SAMPLED_BYTES):
            calls.append(kept(call))
        elif (slot := rng.integers(seen)) < len(calls):
            calls[slot] = kept(call)

    with module.register_forward_pre_hook(record, with_kwargs=True, prepend=True):
        yield calls


def single_rows(module: torch.nn.Module, calls: Sequence[Call]) -> list[Call]:
    """Splits batches where the module treats their rows alike and apart, so that memory does not grow with them."""
    first = calls[0]
    with evaluating(module):
        try:
            outputs = list(tensors_in(first.map(torch.clone)(module)))
        except (TypeError, RuntimeError, IndexError) as error:
            shapes = ", ".join(f"{tensor.dtype}{list(tensor.shape)}" for tensor in first.tensors) or "no tensor"
            raise InputError(
                f"The model does not run on the first batch ({shapes}): {error} A loader yields (input, label), "
                "where the input is a tensor, a tuple of the arguments of forward, or a dict of them by name."
            ) from error
        if not outputs:
            raise InputError("Expected the model to return tensors, found none in its result.")
        aligned = all(x.shape[:1] == (rows_in(call),) for call in calls for x in call.tensors) and rows_in(first) > 1
        if not aligned or not all(_stands_alone(module, first, outputs, row) for row in (0, rows_in(first) - 1)):
            return list(calls)
    return [call.map(partial(_row, row)) for call in calls for row in range(rows_in(call))]


def _stands_alone(module: torch.nn.Module, call: Call, outputs: list[torch.Tensor], row: int) -> bool:
    try:
        alone = list(tensors_in(call.map(partial(_row, row)).map(torch.clone)(module)))
    except Exception:  # whatever the module's own checks raise
        return False
    by_row = [(x, y) for x, y in zip(outputs, alone, strict=False) if x.shape[:1] == (rows_in(call),)]
    return bool(by_row) and all(
        y.shape == _row(row, x).shape and torch.allclose(y.float(), _row(row, x).float(), 1e-2, 1e-3 * _size(x))
        for x, y in by_row
    )


def _size(tensor: torch.Tensor) -> float:
    return tensor.float().nan_to_num(0, 0, 0).abs().mean().nan_to_num().item()


def _row(row: int, tensor: torch.Tensor) -> torch.Tensor:
    return tensor[row : row + 1]


def to_array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", torch.float32 if tensor.is_floating_point() else None, copy=True).numpy()
