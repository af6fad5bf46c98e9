"""oneDNN's integer convolution and matrix product, on plain uint8 and int8 tensors."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from featherweight.engine.backends.torch.integers.rounded import Rounded
from featherweight.engine.backends.torch.simulating.fake import levels
from featherweight.engine.core.plan import Quantizer
from featherweight.engine.core.rounding import PAIR_LIMIT
from featherweight.engine.core.window import Window


@dataclass(frozen=True)
class Integers:
    values: torch.Tensor
    quantizer: Quantizer

    @classmethod
    def of(cls, floats: torch.Tensor, quantizer: Quantizer) -> Integers:
        steps = levels(floats, quantizer.scale, quantizer.zero_point)
        steps = steps.add_(quantizer.zero_point) if quantizer.zero_point else steps
        return cls(steps.to(torch.int16).to(torch.uint8), quantizer)  # the direct cast is three times slower

    def floats(self) -> torch.Tensor:
        floats, zero_point = self.values.float(), self.quantizer.zero_point
        return (floats.sub_(zero_point) if zero_point else floats).mul_(self.quantizer.scale)


class Kernel:
    """One layer's packed weights. The input's zero point goes into the bias: oneDNN is slower with one."""

    def __init__(self, rounded: Rounded, window: Window | None) -> None:
        self._window, self._groups = window, rounded.layout.groups
        self._rounded: Rounded | None = rounded
        self.outputs = rounded.layout.groups * rounded.integers.shape[1]
        self._scale = torch.from_numpy(np.broadcast_to(rounded.scale.ravel(), self.outputs).copy())
        self._sums = torch.from_numpy(rounded.integers.sum(-1, dtype=np.int64).ravel()) * self._scale
        self._zeros = torch.zeros(self.outputs, dtype=torch.long)
        self._packed: torch.Tensor | None = None
        # Each weight then gets a zero for its partner.
        self._doubles = saturates() and _has_large_pairs(rounded)

    @classmethod
    def of(cls, rounded: Rounded, window: Window | None) -> Kernel | None:
        """None where there is no kernel for them."""
        if not rounded.layer.scheme.fits_integer_kernels or not torch.backends.mkldnn.enabled or not is_available():
            return None
        if window not in rounded.cache:
            with torch.inference_mode(False):
                rounded.cache[window] = cls(rounded, window)
        return rounded.cache[window]

    def __call__(
        self,
        source: Integers,
        factor: Any = None,
        offset: Any = None,
        output: Quantizer | None = None,
        relu: bool = False,
    ) -> torch.Tensor:
        """`factor * product + offset`, as floats or as `output`'s integers. Images come back with channels last."""
        values, step, zero_point = source.values, source.quantizer.scale, source.quantizer.zero_point
        scale = self._scale if factor is None else self._scale * factor
        bias = offset
        if zero_point:
            bias = self._sums * (-zero_point * step) if factor is None else self._sums * (factor * (-zero_point * step))
            bias = bias if offset is None else bias.add_(offset)
        elif bias is not None and (not isinstance(bias, torch.Tensor) or bias.shape != scale.shape):
            bias = torch.zeros_like(scale).add_(bias)
        grid = (output.scale, output.zero_point, None) if output else (1.0, 0, torch.float32)
        clamps_after = relu and values.dim() == 5  # the 3-D kernel has no ReLU
        ending: tuple[Any, ...] = *grid, "relu" if relu and not clamps_after else "none", [], ""
        if self._doubles:
            values = values.repeat_interleave(2, dim=1 if self._window else -1)
        if self._window is None:
            rows = values.reshape(-1, values.shape[-1])
            product = _ops().qlinear_pointwise(rows, step, 0, self._pack(rows), scale, self._zeros, bias, *ending)
            return product.view(*values.shape[:-1], self.outputs)
        values, geometry = self._padded(values, zero_point)
        packed = self._pack(values, geometry)
        product = _ops().qconv_pointwise(values, step, 0, packed, scale, self._zeros, bias, *geometry, *ending)
        if clamps_after:
            product.clamp_(min=output.zero_point if output else 0)
        return product.squeeze(2) if len(self._window.kernel) == 1 else product

    def _padded(self, images: torch.Tensor, zero_point: int) -> tuple[torch.Tensor, tuple[Any, ...]]:
        """Also its strides, padding, dilations and groups. A sequence becomes an image of one row."""
        window = self._window
        assert window and not isinstance(window.padding, str)
        strides, sides, dilations = list(window.strides), list(window.padding), list(window.dilations)
        if len(sides) == 1:
            images, strides, sides, dilations = images.unsqueeze(2), [1, *strides], [(0, 0), *sides], [1, *dilations]
        if any(before != after or (zero_point and before) for before, after in sides):
            images = F.pad(images, [size for side in reversed(sides) for size in side], value=zero_point)
            sides = [(0, 0)] * len(sides)
        return images, (strides, [before for before, _ in sides], dilations, self._groups)

    def _pack(self, values: torch.Tensor, geometry: tuple[Any, ...] | None = None) -> torch.Tensor:
        if (rounded := self._rounded) is not None:
            matrix = torch.from_numpy(rounded.integers)
            weights = matrix[0].contiguous() if geometry is None else rounded.layout.from_matrix(matrix)
            if self._doubles:
                weights = torch.stack([weights, torch.zeros_like(weights)], dim=2).flatten(1, 2)
            if geometry is None:
                self._packed = _ops().qlinear_prepack(weights, list(values.shape))
            else:
                weights = weights.unsqueeze(2) if weights.dim() == 3 else weights
                self._packed = _ops().qconv_prepack(weights, self._scale, 1.0, 0, *geometry, list(values.shape))
            self._rounded = None  # which holds this kernel
        return self._packed


def is_available() -> bool:
    return _probe(1) == 255 * 64


def saturates() -> bool:
    """Whether the kernels add pairs of products in 16 bits, as they do on an x86 CPU without VNNI."""
    return _probe(127) != 255 * 127 * 64


@functools.cache
def _probe(weight: int) -> float | None:
    try:
        rows, one = torch.full((4, 64), 255, dtype=torch.uint8, device="cpu"), torch.ones(16, dtype=torch.float32)
        packed = _ops().qlinear_prepack(torch.full((16, 64), weight, dtype=torch.int8), [4, 64])
        grid = one, torch.zeros(16, dtype=torch.long), None, 1.0, 0, torch.float32
        return _ops().qlinear_pointwise(rows, 1.0, 0, packed, *grid, "none", [], "")[0, 0].item()
    except (AttributeError, RuntimeError):  # this build or this CPU has no such operator
        return None


def _has_large_pairs(rounded: Rounded) -> bool:
    """The weights were limited for pairs that run on across a convolution's positions; oneDNN's start anew at each."""
    if rounded.layout.is_depthwise:
        return False
    integers = rounded.integers.astype(np.int16)
    channels = rounded.layout.shape[1] if rounded.layout.order == "conv" else integers.shape[-1]
    runs = (integers.reshape(-1, width) for width in {channels, integers.shape[-1]})
    return any(np.abs(x[:, : x.shape[1] - 1 : 2] + x[:, 1::2]).max(initial=0) > PAIR_LIMIT for x in runs)


def _ops() -> Any:
    return torch.ops.onednn
