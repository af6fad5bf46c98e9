"""The ranges and the learned gains of all quantizers, as a few arrays on the model's device."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from featherweight.engine.backends.torch.arrays import for_core, namespace_on
from featherweight.engine.core.arrays import Array, namespace, to_host
from featherweight.engine.core.plan import Quantizer
from featherweight.engine.core.ranges import LearnedGain, MovingRange
from featherweight.engine.core.scheme import ACTIVATIONS


class Tables:
    """A step without new names reads nothing from a GPU, and sends nothing to it."""

    def __init__(self, ranges: Mapping[str, Sequence[float]], gains: Mapping[str, Mapping[str, Any]]) -> None:
        """From what `to_json` gives."""
        self.rows = {name: row for row, name in enumerate(ranges)}
        self.ranges = MovingRange(*np.array(list(ranges.values()), np.float64).reshape(-1, 3).T)
        self.shapes: dict[str, tuple[int, ...]] = {}
        """Of each gain. They lie in `gains` in this order."""
        self._starts: dict[str, int] = {}
        self._constants: dict[str, tuple[Any, Array]] = {}
        parts = [np.zeros((4, 0))]
        for name, gain in gains.items():
            arrays = np.array(gain["arrays"], np.float64)
            self._place(name, arrays.shape[1:])
            parts.append(np.vstack([arrays.reshape(3, -1), np.full(arrays[0].size, gain["updates"])]))
        self.gains = LearnedGain(*np.hstack(parts))
        self._values = self.gains.value

    def to_json(self) -> dict[str, Any]:
        lows, highs, batches = (to_host(x).tolist() for x in vars(self.ranges).values())
        arrays, gains = np.stack([to_host(x) for x in vars(self.gains).values()]), {}
        for name, shape in self.shapes.items():
            own = arrays[:, self._span(name)]
            gains[name] = {"arrays": own[:3].reshape(3, *shape).tolist(), "updates": int(own[3, 0])}
        ranges = {name: [lows[row], highs[row], int(batches[row])] for name, row in self.rows.items() if batches[row]}
        return {"ranges": ranges, "gains": gains}

    def move_to(self, device: torch.device) -> None:
        if (xp := namespace_on(device)) is not namespace(self._values):
            self.ranges = MovingRange(*(xp.asarray(to_host(x)) for x in vars(self.ranges).values()))
            self.gains = LearnedGain(*(xp.asarray(to_host(x)) for x in vars(self.gains).values()))
            self._values, self._constants = self.gains.value, {}

    def add_rows(self, names: Sequence[str]) -> None:
        if new := [name for name in dict.fromkeys(names) if name not in self.rows]:
            xp = namespace(self._values)
            self.rows |= {name: row for row, name in enumerate(new, len(self.rows))}
            self.ranges = MovingRange(*(xp.pad(x, [(0, len(new))]) for x in vars(self.ranges).values()))

    def add_gain(self, name: str, initial: torch.Tensor | None = None) -> None:
        """Without initial values, it is one factor of 1."""
        if name not in self.shapes:
            xp, values = namespace(self._values), np.ones(()) if initial is None else for_core(initial)
            self._place(name, tuple(values.shape))
            new = LearnedGain.of(xp.asarray(values if namespace(values) is xp else to_host(values)).reshape(-1))
            pairs = zip(vars(self.gains).values(), vars(new).values(), strict=True)
            self.gains = LearnedGain(*(xp.concatenate(pair) for pair in pairs))
            self._values = self.gains.value

    def gain(self, name: str) -> Array | None:
        return self._values[self._span(name)].reshape(self.shapes[name]) if name in self.shapes else None

    def add_extremes(self, reach: Array, momentum: float, *, moves: bool) -> None:
        """`reach` has each row's -low and high, or something that is not finite. A new row moves in any case."""
        xp = namespace(reach)
        counts = xp.isfinite(reach).all(1) & ((self.ranges.batches == 0) | moves)
        reach = xp.astype(reach, np.float64)
        self.ranges.add(-reach[:, 0], reach[:, 1], momentum, counts)

    def add_gradients(self, gradients: Array, counts: Array) -> None:
        """`counts` says for each gain whether it had any."""
        sizes = tuple(map(math.prod, self.shapes.values()))
        owners = self._constant("owners", sizes, lambda: np.repeat(np.arange(len(sizes)), sizes))
        self.gains.update(gradients, counts[owners])
        self._values = self.gains.value

    def quantizers(self, symmetric: Mapping[str, bool]) -> dict[str, Quantizer]:
        """For those of the tensors that have a range. On a GPU their numbers are tensors."""
        xp, names = namespace(self._values), [name for name in symmetric if name in self.rows]
        if not names:
            return {}
        key = tuple((self.rows[name], self._starts.get(name, -1), symmetric[name]) for name in names)
        rows, starts, is_symmetric = self._constant("quantizers", key, lambda: np.array(key, np.int64).T)
        gains = xp.concatenate([self._values, xp.ones(1, np.float32)])[starts]
        low, high = gains * self.ranges.low[rows], gains * self.ranges.high[rows]
        # As `activation_scheme` and `activation_grid` do for one tensor.
        high, is_symmetric = xp.where((low == 0) & (high == 0), 1.0, high), (is_symmetric > 0) & (low < 0)
        even, uneven = replace(ACTIVATIONS, symmetric=True).grid(low, high), ACTIVATIONS.grid(low, high)
        scales = xp.astype(xp.where(is_symmetric, even.scale, uneven.scale), np.float64)
        zero_points = xp.where(is_symmetric, even.zero_point, uneven.zero_point)
        numbers = (
            (scales.tolist(), zero_points.tolist()) if xp.is_host else (scales, xp.astype(zero_points, np.float64))
        )
        return {name: Quantizer(scale, zero, signed=False) for name, scale, zero in zip(names, *numbers, strict=True)}

    def _place(self, name: str, shape: tuple[int, ...]) -> None:
        self._starts[name] = self._span(next(reversed(self.shapes))).stop if self.shapes else 0
        self.shapes[name] = shape

    def _span(self, name: str) -> slice:
        return slice(self._starts[name], self._starts[name] + math.prod(self.shapes[name]))

    def _constant(self, name: str, key: Any, make: Any) -> Array:
        if name not in self._constants or self._constants[name][0] != key:
            self._constants[name] = key, namespace(self._values).asarray(make())
        return self._constants[name][1]
