"""A convolution or a matrix product of the graph, with its weights and its bias as torch tensors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from featherweight.engine.backends.torch.simulating.fake import FakeWeights, fake_activation
from featherweight.engine.backends.torch.walking.layout import Layout
from featherweight.engine.core.graph import Layer
from featherweight.engine.core.recipe import LayerChoice
from featherweight.engine.core.scheme import ACTIVATIONS, activation_grid
from featherweight.engine.core.signature import Arrays

_ROWS_ROUNDED_TO, _LEAST_SPREAD = 32, 1e-3


def linear(inputs: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """oneDNN takes as long to compile a kernel for a new number of rows as to run it, so it sees few such numbers."""
    count = inputs.shape[:-1].numel()
    if not (missing := -count % _ROWS_ROUNDED_TO) or not torch.is_autocast_enabled("cpu"):
        return F.linear(inputs, weights, bias)
    rows = inputs.reshape(count, -1).bfloat16()
    outputs = F.linear(torch.cat([rows, rows.new_zeros(missing, rows.shape[1])]), weights, bias)
    return outputs[:count].reshape(*inputs.shape[:-1], -1)


@dataclass(frozen=True)
class _Units:
    weights: Tensor
    bias: Tensor
    mean: Tensor
    """Of the input: [group, 1, channel]."""

    def at_mean(self, weights: Tensor) -> Tensor:
        by_channel = weights.flatten(2).sum(2) if weights.dim() > 2 else weights
        with torch.autocast(weights.device.type, enabled=False):
            return (by_channel.unflatten(0, (len(self.mean), -1)) @ self.mean.mT).flatten()


class Product:
    def __init__(self, layer: Layer, compute: Callable[[Tensor, Tensor, Tensor], Tensor], device: torch.device) -> None:
        self.layer, self._compute = layer, compute
        groups, outputs, width = layer.shape
        if layer.window:
            self._layout = Layout("conv", (groups * outputs, width // layer.taps, *layer.window.kernel), groups)
        else:
            self._layout = Layout("rows", (outputs, width))
        bias = layer.bias()
        self._weights = self._layout.from_matrix(torch.tensor(layer.weights(), device=device))
        self._bias = self._weights.new_zeros(groups * outputs) if bias is None else torch.tensor(bias, device=device)
        self._units: _Units | None = None
        self.seen: list[Tensor] | None = None
        """If it is a list, each call adds its input channels' means and mean squares."""
        self.rounding: tuple[LayerChoice, bool] | None = None
        """What to simulate, and whether pairs are limited. Static ranges come later, so a batch has its own."""

    def __call__(self, inputs: Tensor) -> Tensor:
        if self.seen is not None:
            channels = inputs.float().movedim(1 if self.layer.window else -1, 0).flatten(1)
            self.seen.append(torch.stack([channels.mean(1), channels.square().mean(1)]).nan_to_num(0, 0, 0))
        weights, bias = self._values()
        if self.rounding:
            choice, limit_pairs = self.rounding
            weights = FakeWeights(weights, self._layout, choice.weights, limit_pairs).attach(weights)
            if choice.mode != "weight_only":
                grid = activation_grid(ACTIVATIONS, *map(float, inputs.detach().aminmax()))
                inputs = fake_activation(inputs, float(grid.scale), int(grid.zero_point), shared=False)
        return self._compute(inputs, weights, bias)

    def narrow(self, dtype: torch.dtype) -> None:
        """For a layer that never trains: autocast would convert its weights on every call."""
        self._weights, self._bias = self._weights.to(dtype), self._bias.to(dtype)

    def parameters(self) -> list[Tensor]:
        """In units by which one step of Adam moves every output channel, of any layer, by a like share of its spread.

        The bias is the output at the mean input, so that no step of the weights shifts all rows alike.
        """
        assert self.seen, "it has to see some inputs first"
        groups, _, width = self.layer.shape
        mean, power = torch.stack(self.seen).mean(0).reshape(2, groups, 1, -1)
        variance = (power - mean.square()).clamp(min=0).repeat(1, 1, self.layer.taps)
        spread = (self._layout.to_matrix(self._weights).square() * variance).sum(-1, keepdim=True).sqrt()
        spread = spread.clamp(min=_LEAST_SPREAD * float(spread.mean()) or 1e-12)
        # Halfway to the typical channel's, or one that is seldom active would take huge steps.
        deviation = ((variance + (float(variance.mean()) or 1)) / 2).sqrt()
        units = _Units(self._layout.from_matrix(spread / deviation / width), spread.flatten() / width**0.5, mean)
        self._bias = ((self._bias + units.at_mean(self._weights)) / units.bias).requires_grad_()
        self._weights = (self._weights / units.weights).requires_grad_()
        self._units, self.seen = units, None
        return [self._weights, self._bias]

    def arrays(self) -> Arrays:
        """As the rewrite `refit` takes them."""
        weights, bias = (x.detach().cpu() for x in self._values())
        name = self.layer.name
        return {f"{name}/weights": self._layout.to_matrix(weights).numpy(), f"{name}/bias": bias.numpy()}

    def _values(self) -> tuple[Tensor, Tensor]:
        if self._units is None:
            return self._weights, self._bias
        weights = self._weights * self._units.weights
        return weights, self._bias * self._units.bias - self._units.at_mean(weights)
