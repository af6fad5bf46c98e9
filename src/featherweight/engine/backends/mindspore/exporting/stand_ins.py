"""Cells that MindSpore's ONNX exporter can write, in the place of those that it cannot.

It writes no operator of ours, but keeps the names of parameters. So a mark is a product with a parameter of one.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from mindspore import Tensor, nn, ops

from featherweight.engine.backends.mindspore.cloning import array, parameter
from featherweight.engine.backends.mindspore.following.program import refs_in
from featherweight.engine.backends.mindspore.integers import IntegerLayer
from featherweight.engine.backends.mindspore.operators import operator_name
from featherweight.engine.backends.mindspore.product import Product
from featherweight.engine.backends.mindspore.whole import Whole


class Mark(Whole):
    def __init__(self, name: str) -> None:
        super().__init__(auto_prefix=False)
        self.one = parameter(np.ones(1, np.float32), name)

    def construct(self, x: Tensor) -> Tensor:
        return x * self.one


NewMark = Callable[..., Mark]


class MarkedProduct(Product):
    """With the real values of the integers as its weights, and its marks just before the product."""

    def __init__(self, layer: IntegerLayer, name: str, marks: list[Mark]) -> None:
        super().__init__(layer)
        self.weight = parameter(array(layer.integers) * array(layer.scale), name)
        self.marks = marks

    def construct(self, x: Tensor) -> Tensor:
        return self.product(self.prepared(x) if self.is_conv or x.ndim == 2 else x, self.weight)

    def prepared(self, rows: Tensor) -> Tensor:
        for mark in self.marks:
            rows = mark(rows)
        return rows


class Pool(Whole):
    """Has only the right output size. Its mark carries the real operator."""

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
    def __init__(self, size: tuple[int, ...]) -> None:
        super().__init__(auto_prefix=False)
        self.size = size

    def construct(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if self.size == (1, 1):
            return x.mean((2, 3), True)
        if x.shape[2] % self.size[0] or x.shape[3] % self.size[1]:
            raise ValueError("ONNX has no adaptive pool whose output size does not divide that of its input")
        kernel = x.shape[2] // self.size[0], x.shape[3] // self.size[1]
        return ops.AvgPool(kernel, kernel)(x)


def pool_for(target: Any, args: tuple[Any, ...], kwargs: dict[str, Any], new_mark: NewMark) -> nn.Cell | None:
    """For the padded, the adaptive and the functional pools. The arguments matter for a function only."""
    name = operator_name(target)
    if (
        name not in ("maxpool2d", "avgpool2d", "adaptiveavgpool2d")
        or (given := _settings(target, args, kwargs)) is None
    ):
        return None
    if name == "adaptiveavgpool2d":
        return AdaptivePool(size) if all(size := _pair(given["output_size"])) else None
    if given.get("return_indices") or given.get("divisor_override"):
        return None
    padding = _pair(given["padding"])
    window = {
        "kernel_shape": _pair(given["kernel_size"]),
        "strides": _pair(given["stride"] or given["kernel_size"]),
        "pads": padding[0::2] + padding[1::2] if len(padding) == 4 else padding * 2,
        "ceil_mode": int(given["ceil_mode"]),
    }
    if name == "avgpool2d":
        window["count_include_pad"] = int(given["count_include_pad"])
    elif math.prod(dilations := _pair(given["dilation"])) > 1:
        window["dilations"] = dilations
    return Pool(window, new_mark("MaxPool" if name == "maxpool2d" else "AveragePool", window))


def _settings(target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any] | None:
    """Under the names of the functions' arguments. None if it needs no stand-in, or can have none."""
    if inspect.isfunction(target):
        bound = inspect.signature(target).bind(*args, **kwargs)
        bound.apply_defaults()
        return dict(bound.arguments) if args and len(list(refs_in((args, kwargs)))) == 1 else None
    if isinstance(target, nn.AdaptiveAvgPool2d | ops.AdaptiveAvgPool2D):
        return {"output_size": getattr(target, "adaptive_avgpool2d", target).init_attrs["output_size"]}
    if isinstance(target, nn.MaxPool2d) and target.use_pad:
        given = target.max_pool.init_attrs
        own = {"padding": _pair(given["pads"])[-2:], "dilation": _pair(given["dilation"])[-2:]}
        own["return_indices"] = target.return_indices
    elif isinstance(target, nn.AvgPool2d) and target.is_expand and target.pad_mode != "SAME":
        given = target.avg_pool.init_attrs
        own = {"padding": given["pad"][2:], **{key: given[key] for key in ("count_include_pad", "divisor_override")}}
    else:
        return None
    return own | {"kernel_size": target.kernel_size, "stride": target.stride, "ceil_mode": given["ceil_mode"]}


def _pair(value: Any) -> tuple[Any, ...]:
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    return values * 2 if len(values) == 1 else values
