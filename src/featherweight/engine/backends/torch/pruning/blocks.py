"""Sets of blocks that are scored and pruned whole: the tiles of one weight, or the units of coupled channels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import torch

from featherweight.engine.backends.torch.pruning.weights import Weight
from featherweight.engine.core.channels import ChannelGroup
from featherweight.engine.core.masks import Extent
from featherweight.engine.core.patterns import Pattern

Tensors = Sequence[torch.Tensor]
"""One for each of a set's weights, of its shape."""


class Blocks(Protocol):
    name: str
    weights: list[Weight]
    extent: Extent

    def reduce(self, scores: Tensors, how: str) -> torch.Tensor:
        """A score for each block: the mean, sum or max of what it would lose."""

    def masks(self, pruned: torch.Tensor, scores: Tensors) -> Tensors:
        """What each weight keeps without those blocks."""


class Tiles:
    def __init__(self, weight: Weight, block: tuple[int, int], zeros: int | None, multiple: int) -> None:
        self.name, self.weights, self._block, self._zeros = weight.name, [weight], block, zeros
        size, area = weight.shape.numel(), block[0] * block[1]
        self.extent = Extent(size // area, size, zeros or area, multiple)

    @classmethod
    def of(cls, weight: Weight, pattern: Pattern, multiple: int = 1) -> Tiles | None:
        """None if the pattern does not divide the weight."""
        block = pattern.block(*matrix_shape(weight))
        return block and cls(weight, block, pattern.zeros, multiple if pattern.is_channels else 1)

    def reduce(self, scores: Tensors, how: str) -> torch.Tensor:
        tiled = self._tiled(scores[0])
        if self._zeros:
            tiled = tiled.topk(self._zeros, largest=False).values
        return {"mean": torch.mean, "sum": torch.sum, "max": torch.amax}[how](tiled, (1, 3)).flatten()

    def masks(self, pruned: torch.Tensor, scores: Tensors) -> Tensors:
        tiled = self._tiled(scores[0])
        lost = pruned.to(tiled.device).view(len(tiled), 1, -1, 1).expand(tiled.shape)
        if self._zeros:
            lost = lost & torch.zeros_like(lost).scatter(3, tiled.topk(self._zeros, largest=False).indices, True)
        return [self.weights[0].from_matrix(~lost)]

    def shrink_norms(self, amount: float) -> None:
        """The proximal step of group lasso: each block's norm falls by that amount, and stops at zero."""
        weight = self.weights[0]
        tiled = self._tiled(weight.value).float()
        norms = tiled.square().sum((1, 3), keepdim=True).sqrt()
        weight.write(weight.from_matrix(tiled * (1 - amount / norms).clamp_min(0)))

    def add_norm_gradients(self, factor: float) -> None:
        """Group lasso as a term of the loss: that factor times the sum of the blocks' norms."""
        weight = self.weights[0]
        if (gradient := weight.parameters[0].grad) is not None:
            tiled = self._tiled(weight.value).float()
            norms = tiled.square().sum((1, 3), keepdim=True).sqrt()
            gradient.add_(weight.from_matrix(tiled / norms.clamp_min(torch.finfo().tiny)).to(gradient), alpha=factor)

    def _tiled(self, tensor: torch.Tensor) -> torch.Tensor:
        matrix, (height, width) = self.weights[0].to_matrix(tensor), self._block
        return matrix.reshape(len(matrix) // height, height, -1, width)


class Units:
    """`weights` has one entry for each slice of the group, so a weight may come twice."""

    def __init__(self, name: str, group: ChannelGroup, weights: list[Weight], multiple: int) -> None:
        self.name, self.weights, self.group = name, weights, group
        self.extent = Extent(group.units, group.units, 1, multiple if group.kind == "channels" else 1, fewest=1)
        self._indices = [torch.tensor(part.indices.copy(), dtype=torch.int64) for part in group.slices]

    def reduce(self, scores: Tensors, how: str) -> torch.Tensor:
        fold, parts, size = torch.amax if how == "max" else torch.sum, [], 0
        for i, (part, score) in enumerate(zip(self.group.slices, scores, strict=True)):
            self._indices[i] = indices = self._indices[i].to(score.device)
            lines = score.movedim(part.axis, 0).reshape(score.shape[part.axis], -1)
            parts.append(fold(fold(lines, 1)[indices], 1).to(scores[0].device))
            size += indices.shape[1] * lines.shape[1]
        return fold(torch.stack(parts), 0) / (size if how == "mean" else 1)

    def masks(self, pruned: torch.Tensor, scores: Tensors) -> Tensors:
        return [
            torch.ones_like(score, dtype=torch.bool).index_fill_(
                part.axis, indices.cpu()[pruned].flatten().to(score.device), False
            )
            for part, indices, score in zip(self.group.slices, self._indices, scores, strict=True)
        ]


def matrix_shape(weight: Weight) -> tuple[int, int]:
    rows, columns = weight.to_matrix(torch.empty(weight.shape, device="meta")).shape
    return rows, columns
