"""The tensors that are pruned. They are looked up on every use, since a module may be moved or reloaded."""

from __future__ import annotations

from functools import reduce
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize


class Weight:
    def __init__(self, name: str, module: nn.Module, attribute: str = "weight") -> None:
        self.name, self.module, self._attribute = name, module, attribute
        self.shape = self.value.shape
        self._is_input_major = attribute == "weight" and (is_conv1d(module) or getattr(module, "transposed", False))

    @property
    def parameters(self) -> list[torch.Tensor]:
        return [getattr(self.module, self._attribute)]

    @property
    def value(self) -> torch.Tensor:
        return self.parameters[0].detach()

    @property
    def gradient(self) -> torch.Tensor | None:
        gradient = self.parameters[0].grad
        return gradient.to_dense() if gradient is not None and gradient.is_sparse else gradient

    def write(self, values: torch.Tensor) -> None:
        self.value.copy_(values)

    def parameter_masks(self, mask: torch.Tensor) -> list[torch.Tensor]:
        """For each of `parameters`, what it keeps."""
        return [mask]

    def to_matrix(self, tensor: torch.Tensor) -> torch.Tensor:
        """As [output, rest], with a convolution's input channels last."""
        return self._swap(tensor).movedim(1, -1).flatten(1)

    def from_matrix(self, matrix: torch.Tensor) -> torch.Tensor:
        outputs, inputs, *kernel = self._swap(torch.empty(self.shape, device="meta")).shape
        return self._swap(matrix.reshape(outputs, *kernel, inputs).movedim(-1, 1)).contiguous()

    def _swap(self, tensor: torch.Tensor) -> torch.Tensor:
        """Between the stored layout and one with the outputs first, either way."""
        if not self._is_input_major:
            return tensor
        return tensor.unflatten(0, (getattr(self.module, "groups", 1), -1)).transpose(1, 2).flatten(0, 1)


class NormedWeight(Weight):
    """A weight that weight_norm computes as length * direction / |direction|."""

    def __init__(self, name: str, module: nn.Module, paths: tuple[str, str]) -> None:
        self._paths = paths
        super().__init__(name, module)

    @property
    def parameters(self) -> list[torch.Tensor]:
        found: list[Any] = [reduce(getattr, path.split("."), self.module) for path in self._paths]
        return found

    @property
    def value(self) -> torch.Tensor:
        length, direction = (x.detach() for x in self.parameters)
        return direction * (length / self._norm(direction))

    @property
    def gradient(self) -> torch.Tensor | None:
        """Put together from its part along the direction and its part across it."""
        length, direction = self.parameters
        if length.grad is None or direction.grad is None:
            return None
        norm = self._norm(direction.detach())
        across = direction.grad * torch.where(length == 0, 0, norm / length.detach())
        return across + length.grad * direction.detach() / norm

    def write(self, values: torch.Tensor) -> None:
        length, direction = (x.detach() for x in self.parameters)
        length.copy_(self._norm(values))
        direction.copy_(torch.where(length == 0, direction, values))

    def parameter_masks(self, mask: torch.Tensor) -> list[torch.Tensor]:
        # A direction of all zeros would divide by zero, so there the length is masked instead.
        is_alive = self._norm(mask.float()) > 0
        return [is_alive, mask | ~is_alive]

    def _norm(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.float().square().sum_to_size(self.parameters[0].shape).sqrt().to(tensor.dtype)


def weight_of(name: str, module: nn.Module) -> Weight | None:
    """None if the weight is computed in a way that cannot hold zeros."""
    if parametrize.is_parametrized(module, "weight"):
        if [type(x).__name__ for x in module.parametrizations.weight] != ["_WeightNorm"]:
            return None
        return NormedWeight(name, module, ("parametrizations.weight.original0", "parametrizations.weight.original1"))
    if {"weight_g", "weight_v"} <= module._parameters.keys():
        return NormedWeight(name, module, ("weight_g", "weight_v"))
    return Weight(name, module) if isinstance(module.weight, nn.Parameter) else None


def is_conv1d(module: nn.Module) -> bool:
    """Whether it is Hugging Face's linear layer, which stores its weight as [input, output]."""
    return hasattr(module, "nf") and any(kind.__name__ == "Conv1D" for kind in type(module).__mro__)


def is_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) or is_conv1d(module)
