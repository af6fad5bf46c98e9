"""Which channel each element of a tensor belongs to, during one pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from featherweight.engine.backends.torch.shrinking.ledger import FIXED, Ledger, Role
from featherweight.engine.backends.torch.walking.operators import Operation


class Opaque(Exception):
    """The channels that enter this call must stay. The message, if any, says why."""


@dataclass(frozen=True)
class Label:
    """Both arrays have the tensor's rank, and size 1 on the axes along which they do not change."""

    ids: np.ndarray
    steady: np.ndarray
    """Whether the value is the same for every input."""

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, size in enumerate(self.ids.shape) if size > 1)

    def require_free(self, axes: Iterable[int], reason: str = "") -> None:
        if {axis % self.ids.ndim for axis in axes} & set(self.axes):
            raise Opaque(reason)


@dataclass(frozen=True)
class Stored:
    """A parameter or a buffer, or a view of all of one."""

    name: str
    axes: dict[int, int]
    """Its own axis for each of the view's."""


class Labels:
    def __init__(self, root: nn.Module, ledger: Ledger) -> None:
        self.root, self.ledger = root, ledger
        self.paths = [""]
        self.reached: set[str] = set()
        self.visible: dict[str, list[np.ndarray]] = defaultdict(list)
        """By module: the channels of the tensors that its own `forward` had in hand."""
        self.is_training = False
        self.read_in_inference: set[str] = set()
        self._held = [*root.named_buffers(), *root.named_parameters()]  # alive, so that no id is used again
        self._names = {id(tensor): name for name, tensor in self._held}
        self._labels = WeakIdKeyDictionary()

    @property
    def module(self) -> nn.Module:
        return self.root.get_submodule(self.paths[-1])

    @property
    def place(self) -> str:
        return self.paths[-1] or "forward"

    def get(self, value: Any) -> Label | None:
        return self._labels.get(value) if isinstance(value, torch.Tensor) else None

    def require(self, value: Any) -> Label:
        if (label := self.get(value)) is None:
            raise Opaque
        return label

    def set(self, tensor: torch.Tensor, label: Label | None) -> None:
        if label is not None and not label.axes:  # one channel broadcasts like a number, and is the last of its layer
            self.ledger.pin(label.ids, f"{self.place} takes them one at a time")
        if label is None or not label.axes:
            self._labels.pop(tensor, None)
        else:
            self._labels[tensor] = label
            self.show(tensor)

    def show(self, tensor: torch.Tensor) -> None:
        if label := self.get(tensor):
            self.visible[self.paths[-1]].append(label.ids)

    def name(self, tensor: torch.Tensor) -> str | None:
        """Of the parameter or buffer that it is, or is a view of."""
        return self._names.get(id(tensor)) or self._names.get(id(tensor._base))

    def stored(self, tensor: torch.Tensor) -> Stored | None:
        if id(tensor) in self._names:
            return Stored(self._names[id(tensor)], {axis: axis for axis in range(tensor.dim())})
        if (name := self.name(tensor)) is None or tensor.numel() != tensor._base.numel():
            return None
        own, viewed = (
            {step: axis for axis, step in enumerate(zip(x.shape, x.stride(), strict=True)) if step[0] > 1}
            for x in (tensor._base, tensor)
        )
        return Stored(name, {axis: own[step] for step, axis in viewed.items()}) if own.keys() == viewed.keys() else None

    def ids(self, tensor: torch.Tensor, axis: int, role: Role) -> np.ndarray:
        """Of one axis of a parameter or a buffer."""
        if (stored := self.stored(tensor)) is None or axis not in stored.axes:
            raise Opaque(f"{self.place} computes its weights on each call")
        return self.ledger.ids((stored.name, stored.axes[axis]), tensor.shape[axis], role)

    def follow(self, tensor: torch.Tensor, axis: int, ids: np.ndarray) -> None:
        self.ledger.join(self.ids(tensor, axis, "follows"), ids)
        self.ledger.followers.add(str(self.name(tensor)))

    def pin(self, tensor: torch.Tensor, reason: str) -> None:
        if label := self.get(tensor):
            self.ledger.pin(label.ids, reason)
        if name := self.name(tensor):
            self.ledger.frozen.setdefault(name, reason)

    def along(self, tensor: torch.Tensor, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """The id of each position on the axis, and its value if that is a constant, or else NaN."""
        size, label = tensor.shape[axis], self.get(tensor)
        if label is None or axis % tensor.dim() not in label.axes:
            self.pin(tensor, f"{self.place} works across them")
            return np.full(size, FIXED, np.int32), np.full(size, np.nan)
        ids = np.moveaxis(label.ids, axis, 0).reshape(size, -1)
        self.ledger.join(ids, ids[:, :1])
        steady = np.moveaxis(label.steady, axis, 0).reshape(label.steady.shape[axis], -1).all(1)
        if not steady.any():
            return ids[:, 0], np.full(size, np.nan)
        values = tensor.movedim(axis, 0).reshape(size, -1)
        low, high = (x.cpu().double().numpy() for x in values.aminmax(dim=1))
        # An average, as in attention, is off in its last digits.
        is_even = high - low <= 64 * torch.finfo(tensor.dtype).eps * np.abs(high)
        return ids[:, 0], np.where(steady & is_even, (low + high) / 2, np.nan)

    def zeros(self, tensor: torch.Tensor) -> np.ndarray:
        """Where it is zero for every input."""
        if (label := self.get(tensor)) is None or not label.steady.any():
            return np.zeros((1,) * tensor.dim(), bool)
        sizes = np.broadcast_shapes(label.ids.shape, label.steady.shape)
        others = tuple(axis for axis, size in enumerate(sizes) if size == 1)
        return label.steady & throughout((tensor == 0).cpu().numpy(), others)


def on_axis(values: np.ndarray, axis: int, rank: int) -> np.ndarray:
    return values.reshape([-1 if i == axis % rank else 1 for i in range(rank)])


def argument(operation: Operation, position: int, name: str, default: Any = None) -> Any:
    return operation.args[position] if position < len(operation.args) else operation.kwargs.get(name, default)


def throughout(flags: np.ndarray, axes: int | tuple[int, ...]) -> np.ndarray:
    return np.asarray(flags.all(axes, keepdims=True))
