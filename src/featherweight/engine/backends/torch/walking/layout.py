"""How torch lays out a layer's weights, and the core's one layout: [group, output channel, weight]."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch

Order = Literal["rows", "columns", "conv", "conv_transpose"]


@dataclass(frozen=True)
class Layout:
    order: Order
    """A matrix has its output channels as "rows", as in F.linear, or as "columns", as in `x @ w`."""
    shape: tuple[int, ...]
    groups: int = 1

    @property
    def matrix_shape(self) -> tuple[int, int, int]:
        outputs = self.shape[1] if self.order in ("columns", "conv_transpose") else self.shape[0] // self.groups
        return self.groups, outputs, math.prod(self.shape) // (self.groups * outputs)

    @property
    def is_depthwise(self) -> bool:
        return self.order == "conv" and self.shape[:2] == (self.groups, 1)

    def to_matrix(self, weights: torch.Tensor) -> torch.Tensor:
        match self.order:
            case "columns":
                weights = weights.T
            case "conv":
                weights = weights.movedim(1, -1)
            case "conv_transpose":
                weights = weights.unflatten(0, (self.groups, -1)).movedim(1, -1)
        return weights.reshape(self.matrix_shape)

    def from_matrix(self, matrix: torch.Tensor) -> torch.Tensor:
        """Contiguous, since a convolution's output takes the memory format of its weights."""
        shape = self.shape
        match self.order:
            case "columns":
                matrix = matrix[0].T
            case "conv":
                matrix = matrix.reshape(shape[0], *shape[2:], shape[1]).movedim(-1, 1)
            case "conv_transpose":
                matrix = matrix.reshape(self.groups, *shape[1:], -1).movedim(-1, 1)
        return matrix.reshape(shape).contiguous()

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Layout:
        return cls(data["order"], tuple(data["shape"]), data["groups"])
