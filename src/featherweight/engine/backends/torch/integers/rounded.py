"""A layer's weights as integers, in the core's layout."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import torch

from featherweight.engine.backends.torch.integers.program import LayerProgram
from featherweight.engine.backends.torch.walking.layout import Layout
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.rounding import round_to_nearest, weight_grid
from featherweight.engine.core.scheme import Grid
from featherweight.engine.core.signature import Arrays

ARRAYS = "integers", "scale", "zero_point", "divisors", "shift"


@dataclass(eq=False)
class Rounded:
    layout: Layout
    layer: LayerProgram
    integers: np.ndarray
    scale: np.ndarray
    """Like `zero_point`, one for the tensor, for each output channel or for each group within one."""
    zero_point: np.ndarray
    divisors: np.ndarray | None = None
    """What smoothing multiplied each input channel's weights by. A kernel divides its input by them."""
    shift: np.ndarray | None = None
    """What to add to each output channel, to make up for the rounding."""
    cache: dict[Any, Any] = field(default_factory=dict, repr=False)
    """What was worked out from the integers: packed kernels and float copies."""

    @classmethod
    def nearest(
        cls, name: str, weights: torch.Tensor, layout: Layout, layer: LayerProgram, gain: np.ndarray | None = None
    ) -> Rounded:
        matrix = layout.to_matrix(weights.detach().float().cpu()).numpy()
        if not np.isfinite(matrix).all():
            raise InputError(f"The weights of layer {name} hold NaN or infinity. Has training diverged?")
        grid = weight_grid(matrix, layer.scheme, layer.limit_pairs)
        if gain is not None:
            grid = replace(grid, scale=grid.scale * _spread(gain[..., 0], layer, matrix.shape[-1]))
        integers = round_to_nearest(matrix, grid, layer.limit_pairs)
        return cls.from_arrays(
            layout, layer, {"integers": integers, "scale": grid.scale, "zero_point": grid.zero_point}
        )

    @classmethod
    def from_arrays(cls, layout: Layout, layer: LayerProgram, arrays: Arrays) -> Rounded:
        """From those of a plan, which repeat a group's scale for each of its weights."""
        step = layer.scheme.group_size or 1
        scale, zero_point = (np.ascontiguousarray(arrays[key][..., ::step]) for key in ("scale", "zero_point"))
        return cls(layout, layer, np.ascontiguousarray(arrays["integers"]), scale, zero_point)

    @property
    def grid(self) -> Grid:
        width = self.integers.shape[-1]
        return Grid(
            self.layer.scheme, _spread(self.scale, self.layer, width), _spread(self.zero_point, self.layer, width)
        )

    def channels(self, rows: slice | np.ndarray) -> Rounded:
        """Some output channels of a matrix."""

        def some(array: np.ndarray) -> np.ndarray:
            return array if array.shape[1] == 1 < self.integers.shape[1] else array[:, rows]

        integers = self.integers[:, rows]
        shape = integers.shape[1:] if self.layout.order == "rows" else integers.shape[:0:-1]
        shift = None if self.shift is None else self.shift[rows]
        layout = replace(self.layout, shape=shape)
        return Rounded(layout, self.layer, integers, some(self.scale), some(self.zero_point), self.divisors, shift)

    def dequantized(self, *, smoothed: bool = False) -> torch.Tensor:
        """In torch's layout. If `smoothed`, they are for an input that was divided by `divisors`."""
        matrix = self.grid.dequantize(self.integers)
        if self.divisors is not None and not smoothed:
            matrix /= self.divisors
        return self.layout.from_matrix(torch.from_numpy(matrix))

    def header(self) -> dict[str, Any]:
        return {"layout": asdict(self.layout), "layer": asdict(self.layer)}

    def tensors(self) -> dict[str, torch.Tensor]:
        """For storage, where two integers of up to 4 bits share a byte."""
        arrays = {name: array for name in ARRAYS if (array := getattr(self, name)) is not None}
        if self.layer.scheme.bits <= 4:
            flat = np.resize(self.integers.view(np.uint8), self.integers.size + self.integers.size % 2)
            arrays["integers"] = flat[0::2] & 15 | flat[1::2] << 4
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    @classmethod
    def from_tensors(cls, header: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]) -> Rounded:
        layout, layer = Layout.from_json(header["layout"]), LayerProgram.from_json(header["layer"])
        arrays = {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}
        if layer.scheme.bits <= 4:
            high_nibbles = np.stack([arrays["integers"] << 4, arrays["integers"] & 240], axis=-1)
            arrays["integers"] = (high_nibbles.view(layer.scheme.dtype) >> 4).ravel()[: np.prod(layout.shape)]
        return cls(layout, layer, **arrays | {"integers": arrays["integers"].reshape(layout.matrix_shape)})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": {}}

    def __deepcopy__(self, memo: dict[int, Any]) -> Rounded:
        return self  # nothing changes it


def _spread(per_set: np.ndarray, layer: LayerProgram, width: int) -> np.ndarray:
    size = layer.scheme.group_size
    return per_set if size is None else np.repeat(per_set, size, axis=-1)[..., :width]
