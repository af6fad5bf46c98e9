"""Cells that MindSpore's ONNX exporter can write, in the place of those that it cannot.

Most run an operator that has only the right output size, and then a mark, which carries the real one.
"""

from __future__ import annotations

from typing import Any

from mindspore import Tensor, ops

from featherweight.engine.backends.mindspore.exporting.marks import Mark
from featherweight.engine.backends.mindspore.whole import Whole


class Pool(Whole):
    def __init__(self, window: dict[str, Any], mark: Mark) -> None:
        super().__init__(auto_prefix=False)
        pads, dilations = window["pads"], window.get("dilations", (1, 1))
        self.axes = tuple(
            ((window["kernel_shape"][i] - 1) * dilations[i] + 1, window["strides"][i], pads[i], pads[i + 2])
            for i in (0, 1)
        )
        self.ceil_mode, self.mark = window["ceil_mode"], mark

    def construct(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        kernel = self.kernel(x.shape[2], self.axes[0]), self.kernel(x.shape[3], self.axes[1])
        return self.mark(ops.MaxPool(kernel, 1)(x))

    def kernel(self, size: int, axis: tuple[int, int, int, int]) -> int:
        span, stride, before, after = axis
        last = (size + before + after - span + (stride - 1) * self.ceil_mode) // stride
        return size - (last - 1 if last * stride >= size + before else last)


class AdaptivePool(Whole):
    def __init__(self, size: tuple[int, ...], is_max: bool) -> None:
        super().__init__(auto_prefix=False)
        self.size, self.is_max = size, is_max

    def construct(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if self.size == (1, 1):
            return ops.amax(x, (2, 3), True) if self.is_max else x.mean((2, 3), True)
        if x.shape[2] % self.size[0] or x.shape[3] % self.size[1]:
            raise ValueError("ONNX has no adaptive pool whose output size does not divide that of its input")
        kernel = x.shape[2] // self.size[0], x.shape[3] // self.size[1]
        return ops.MaxPool(kernel, kernel)(x) if self.is_max else ops.AvgPool(kernel, kernel)(x)


class Activation(Whole):
    """The marked operators in turn. A gate's result is multiplied by the input."""

    def __init__(self, marks: list[Mark], is_gate: bool) -> None:
        super().__init__(auto_prefix=False)
        self.marks, self.is_gate = marks, is_gate

    def construct(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        result = x
        for mark in self.marks:
            result = mark(ops.tanh(result))
        return x * result if self.is_gate else result


class Resize(Whole):
    """A cell has its size or its factor, and a function is given them."""

    def __init__(self, mark: Mark, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(auto_prefix=False)
        self.mark, self.size, self.scale_factor = mark, size, scale_factor

    def construct(self, x: Tensor, size: Any = None, scale_factor: Any = None, *args: Any, **kwargs: Any) -> Tensor:
        if x.ndim != 4:
            raise ValueError("only images, which have four axes, can be resized")
        if size is None and scale_factor is None:
            size, scale_factor = self.size, self.scale_factor
        if size is None:
            factors = pair(scale_factor)
            size = int(x.shape[2] * factors[0]), int(x.shape[3] * factors[1])
        return self.mark(ops.ResizeNearestNeighbor(pair(size))(x))


class Pad(Whole):
    """`padding` starts at the last axis."""

    def __init__(self, mark: Mark, padding: tuple[int, ...]) -> None:
        super().__init__(auto_prefix=False)
        self.mark, self.pairs = mark, tuple(zip(padding[0::2], padding[1::2], strict=True))[::-1]

    def construct(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return self.mark(ops.Pad(((0, 0),) * (x.ndim - len(self.pairs)) + self.pairs)(x))


def pair(value: Any) -> tuple[Any, ...]:
    values = tuple(value) if isinstance(value, (tuple, list)) else (value,)
    return values * 2 if len(values) == 1 else values
