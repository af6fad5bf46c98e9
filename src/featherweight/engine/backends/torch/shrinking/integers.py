"""Removes channels from weights that are already integers."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.integers.converted import Converted, converted_of
from featherweight.engine.backends.torch.integers.integer_walk import IntegerWalk
from featherweight.engine.backends.torch.integers.rounded import Rounded
from featherweight.engine.backends.torch.shrinking.verification import answers
from featherweight.engine.backends.torch.simulating.fake import fake_activation
from featherweight.engine.backends.torch.walking.attachment import clone
from featherweight.engine.backends.torch.walking.operators import Product
from featherweight.engine.backends.torch.walking.walk import Visit
from featherweight.engine.core.rounding import PAIR_LIMIT

Kept = dict[int, np.ndarray]
"""By axis, the positions that stay."""


def take(tensor: torch.Tensor, kept: Kept) -> torch.Tensor:
    for axis, positions in kept.items():
        tensor = tensor.index_select(axis, torch.from_numpy(positions).to(tensor.device))
    return tensor


def cut_rounded(name: str, old: Rounded, kept: Kept, groups: int) -> Rounded:
    shape = tuple(len(kept[axis]) if axis in kept else size for axis, size in enumerate(old.layout.shape))
    layout = replace(old.layout, shape=shape, groups=groups)

    def left(array: np.ndarray) -> np.ndarray:
        whole = torch.from_numpy(np.broadcast_to(array, old.integers.shape).copy())
        return layout.to_matrix(take(old.layout.from_matrix(whole), kept)).contiguous().numpy()

    def per_channel(array: np.ndarray) -> np.ndarray:
        return array if array.size == 1 else left(array)[..., :1].copy()

    def rounded_again() -> Rounded:
        values = torch.from_numpy(left(old.grid.dequantize(old.integers)))
        return Rounded.nearest(name, layout.from_matrix(values), layout, old.layer)

    grid = old.grid
    if old.layer.scheme.group_size is None:
        new = Rounded(layout, old.layer, left(old.integers), per_channel(old.scale), per_channel(old.zero_point))
    elif layout.matrix_shape[2] == old.integers.shape[2]:
        arrays = {"integers": old.integers, "scale": grid.scale, "zero_point": grid.zero_point}
        new = Rounded.from_arrays(layout, old.layer, {key: left(array) for key, array in arrays.items()})
    else:  # the runs of weights that share a scale have moved
        new = rounded_again()
    if old.layer.limit_pairs and (breaks := _breaks_limit(new.integers)).any():
        again = rounded_again()
        if new.scale.shape[:2] == breaks.shape[:2]:  # each channel has its own scale, so the others stay as they are
            for part in ("integers", "scale", "zero_point"):
                setattr(again, part, np.where(breaks, getattr(again, part), getattr(new, part)))
        new = again
    if old.divisors is not None:
        new.divisors = left(old.divisors)[0, 0].copy()
    if old.shift is not None:
        new.shift = left(old.shift.reshape(*old.integers.shape[:2], 1))[..., 0].flatten()
    return new


def inputs_seen(module: nn.Module, call: Call) -> dict[str, np.ndarray]:
    """By weight: one value of each channel that its layer takes, after every quantizer on the way."""
    module = clone(module)
    converted = converted_of(module)
    assert converted
    seen: dict[str, list[np.ndarray]] = defaultdict(list)
    converted.make_walk = lambda controller, entry: _InputWalk(controller, entry, seen)
    answers(module, [call])
    # A layer that is called twice has two quantizers and one bias.
    return {name: np.mean(x, axis=0) for name, x in seen.items() if len({len(values) for values in x}) == 1}


class _InputWalk(IntegerWalk):
    def __init__(self, converted: Converted, entry: nn.Module, seen: dict[str, list[np.ndarray]]) -> None:
        super().__init__(converted, entry)
        self._seen = seen

    def layer(self, visit: Visit, product: Product) -> torch.Tensor:
        if product.form.kind != "embedding" and product.input.numel():
            held = self._holder.get(product.input)
            values = held.floats() if held else product.input
            values = values.movedim(values.dim() - product.weight.dim() + 1, -1)
            values = values[(0,) * (values.dim() - 1)].float().cpu()
            decision = self.decide(visit, product.weight, product.layout)
            if decision and (quantizer := decision.quantizer):
                divisors = 1 if decision.rounded.divisors is None else torch.from_numpy(decision.rounded.divisors)
                values = fake_activation(values / divisors, quantizer.scale, quantizer.zero_point, shared=False)
                values = values * divisors
            self._seen[str(visit.weight.source)].append(values.double().numpy())
        return super().layer(visit, product)


def _breaks_limit(integers: np.ndarray) -> np.ndarray:
    sums = integers[..., : integers.shape[-1] - 1 : 2].astype(np.int16) + integers[..., 1::2]
    return np.abs(sums).max(-1, initial=0, keepdims=True) > PAIR_LIMIT
