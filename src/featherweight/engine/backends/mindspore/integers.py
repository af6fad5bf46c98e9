"""The cells of a converted network. It stores int8 weights, and computes in float what integer kernels would."""

from __future__ import annotations

import numpy as np
from mindspore import Tensor, float32, nn, ops

from featherweight.engine.backends.mindspore.cloning import array, parameter
from featherweight.engine.backends.mindspore.operators import from_matrix, to_matrix
from featherweight.engine.backends.mindspore.product import Product
from featherweight.engine.backends.mindspore.simulating.layers import LayerQuant
from featherweight.engine.backends.mindspore.whole import Whole
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.plan import Quantizer
from featherweight.engine.core.rounding import round_to_nearest, weight_grid
from featherweight.engine.core.scheme import SMALLEST_SCALE, WEIGHTS, Grid

# Rounding can take a weight, or a pair of them, one step past its limit. That step is cheaper than a new scale.
_ONE_STEP_OVER = 128.5 / 127


class IntegerLayer(Product):
    """Symmetric int8 with a scale per output channel, which is what fast kernels take."""

    def __init__(self, trained: LayerQuant, limit_pairs: bool) -> None:
        super().__init__(trained)
        self.path, self.groups = trained.path, getattr(trained, "group", 1)
        integers, scale = _for_kernels(trained, self.groups, limit_pairs)
        shape = trained.weight.shape
        self.integers = parameter(from_matrix(integers, shape), "integers")
        self.scale = parameter(scale.reshape(-1, *(1,) * (len(shape) - 1)), "scale")

    @property
    def weight(self) -> Tensor:
        return self.integers.astype(float32) * self.scale

    def construct(self, x: Tensor) -> Tensor:
        return self.product(x, self.integers.astype(float32) * self.scale)


class Fused(Whole):
    def __init__(self, layer: nn.Cell, batchnorm: nn.Cell | None, activation: nn.Cell | ops.Primitive | None) -> None:
        super().__init__(auto_prefix=False)
        self.layer, self.batchnorm, self.activation = layer, batchnorm, activation

    def construct(self, x: Tensor) -> Tensor:
        x = self.layer(x)
        if self.batchnorm is not None:
            x = self.batchnorm(x)
        return x if self.activation is None else self.activation(x)


class FixedQuantizer(Whole):
    def __init__(self, quantizer: Quantizer, label: str) -> None:
        super().__init__(auto_prefix=False)
        self.label = label
        self.scale = parameter(np.float32(quantizer.scale), "scale")
        self.zero_point = parameter(np.float32(quantizer.zero_point), "zero_point")

    def construct(self, x: Tensor) -> Tensor:
        steps = ops.round(x / self.scale)
        return ops.minimum(ops.maximum(steps, -self.zero_point), 255.0 - self.zero_point) * self.scale

    def quantizer(self) -> Quantizer:
        return Quantizer(float(self.scale), int(self.zero_point), signed=False)

    def extend_repr(self) -> str:
        return f"uint8, scale={float(self.scale):.6g}, zero_point={int(self.zero_point)}"


def _for_kernels(trained: LayerQuant, groups: int, limit_pairs: bool) -> tuple[np.ndarray, np.ndarray]:
    """A channel keeps the integers that it trained with, less any zero point, if they fit. If not, it gets a new scale.

    With symmetric weights they always do.
    """
    weights, quantizer = to_matrix(array(trained.weight).astype(np.float32), groups), trained.fake_quant_weight
    folded = trained.folded_gain()
    gain = np.float32(1) if folded is None else array(folded).reshape(groups, -1, 1)
    if not np.isfinite(weights * gain).all():
        raise InputError(f"The weights of {trained.path} hold NaN or infinity. Train again with a lower learning rate.")
    grid = weight_grid(weights * gain, quantizer.scheme, quantizer.limit_pairs)
    values, step = grid.simulate(weights * gain) / gain, grid.scale / np.abs(gain)
    needed = weight_grid(values, WEIGHTS, limit_pairs).scale
    scale = np.maximum(np.where(needed <= step * _ONE_STEP_OVER, step, needed), SMALLEST_SCALE).astype(np.float32)
    return round_to_nearest(values, Grid(WEIGHTS, scale, np.zeros((), np.int8)), limit_pairs), scale
