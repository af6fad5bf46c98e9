"""The geometry of a convolution, which turns it into a matrix product."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Window:
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: tuple[tuple[int, int], ...] | Literal["same_upper", "same_lower"]

    @classmethod
    def pointwise(cls, axes: int) -> Window:
        return cls((1,) * axes, (1,) * axes, (1,) * axes, ((0, 0),) * axes)

    def patches(self, images: np.ndarray, groups: int, at_most: int, rng: np.random.Generator) -> np.ndarray:
        """What the kernel sees at random positions of `images` [batch, channel, ...], as [group, position, weight]."""
        spans = self._spans
        padding = self._padding(images.shape[2:], spans)
        if np.any(padding):
            images = np.pad(images, [(0, 0), (0, 0), *padding])
        views = np.lib.stride_tricks.sliding_window_view(images, spans, tuple(range(2, images.ndim)))
        steps = tuple(slice(None, None, step) for step in (1, 1, *self.strides, *self.dilations))
        views = np.moveaxis(views[steps], 1, -1)
        places = views.shape[: images.ndim - 1]
        chosen = rng.choice(math.prod(places), min(at_most, math.prod(places)), replace=False)
        patches = views[np.unravel_index(np.sort(chosen), places)]
        by_group = patches.reshape(len(chosen), math.prod(self.kernel), groups, -1).transpose(2, 0, 1, 3)
        return by_group.reshape(groups, len(chosen), -1)

    def positions(self, shape: tuple[int, ...]) -> int:
        """How many there are to choose from in images of that shape."""
        axes = zip(shape[2:], self._padding(shape[2:], self._spans), self._spans, self.strides, strict=True)
        return shape[0] * math.prod((size + sum(pads) - span) // stride + 1 for size, pads, span, stride in axes)

    @property
    def _spans(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    def _padding(self, sizes: tuple[int, ...], spans: list[int]) -> list[tuple[int, int]]:
        if not isinstance(self.padding, str):
            return list(self.padding)
        totals = [
            max((math.ceil(size / stride) - 1) * stride + span - size, 0)
            for size, stride, span in zip(sizes, self.strides, spans, strict=True)
        ]
        halves = [(total // 2, total - total // 2) for total in totals]
        return halves if self.padding == "same_upper" else [(after, before) for before, after in halves]
