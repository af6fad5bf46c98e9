"""MindSpore's exporter writes no operator of ours, but keeps the names of parameters.

So a mark is a product with a parameter of one, whose name says what belongs in its place.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from mindspore import Tensor

from featherweight.engine.backends.mindspore.cloning import array, parameter
from featherweight.engine.backends.mindspore.integers import IntegerLayer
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
