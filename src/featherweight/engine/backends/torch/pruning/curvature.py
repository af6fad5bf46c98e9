"""SparseGPT's criterion: a weight costs what the layer's other weights cannot make up for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from featherweight.engine.backends.torch.calls import Call, tensors_in
from featherweight.engine.backends.torch.modes import evaluating
from featherweight.engine.backends.torch.pruning.blocks import Blocks
from featherweight.engine.backends.torch.pruning.criteria import Criterion
from featherweight.engine.backends.torch.pruning.weights import Weight, is_linear

_ITERATIONS = 24
_DAMPING = 0.01


class Curvature(Criterion):
    """Its state is each layer's sum of x xᵀ over its inputs, as [group, input, input]."""

    horizon = 16
    reads_calls = True

    def see_calls(self, root: nn.Module, weights: Sequence[Weight], calls: Iterable[Call]) -> None:
        names = {id(weight.parameters[-1]): weight.name for weight in weights}
        with ExitStack() as hooks, evaluating(root):
            for module in root.modules():  # tied layers add to one matrix
                name = next((x.name for x in weights if x.module is module), None)
                if (name := names.get(id(module._parameters.get("weight")), name)) is not None:
                    hooks.enter_context(module.register_forward_pre_hook(partial(self._add, name), with_kwargs=True))
            for call in calls:
                call(root)

    def of_weight(self, weight: Weight) -> torch.Tensor:
        if (factor := self._factor(weight)) is None:
            return torch.zeros_like(weight.value, dtype=torch.float32)
        values = self._grouped(weight, weight.value.float())
        # As a share of the layer's output, so that layers can be ranked together.
        energy = (values @ self._gram(weight) * values).sum().clamp_min(1e-30)
        return weight.from_matrix((values / factor.diagonal(dim1=1, dim2=2)[:, None]).square() / energy)

    def of_blocks(self, blocks: Blocks, scores: Sequence[torch.Tensor], how: str) -> torch.Tensor | None:
        return blocks.reduce(scores, how) if (scores[0] > 0).any() else None

    def repair(self, weight: Weight, mask: torch.Tensor) -> None:
        """Refits each row's remaining weights to its former output, by conjugate gradients on all rows together.

        SparseGPT lets only later inputs make up for a weight, which leaves more error.
        """
        if weight.name not in self.state or not (gram := self._gram(weight)).isfinite().all():
            return
        gram = gram + _DAMPING * torch.eye(gram.shape[1], device=gram.device)
        before, kept = self._grouped(weight, weight.value.float()), self._grouped(weight, mask)
        values, scale = before * kept, kept / gram.diagonal(dim1=1, dim2=2)[:, None]
        residual = (before - values) @ gram
        direction = residual * scale
        size = _dot(residual, direction)
        for _ in range(_ITERATIONS):
            response = direction @ gram
            step = _ratio(size, _dot(direction, response))
            values, residual = values + step * direction, residual - step * response
            size, earlier = _dot(residual, residual * scale), size
            direction = residual * scale + _ratio(size, earlier) * direction
        weight.write(weight.from_matrix(values))

    def _add(self, name: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        inputs = next(tensors_in((args, kwargs)))
        # Simulated quantization must not take this product for one of the model's.
        with torch._C.DisableTorchFunction(), torch.autocast(inputs.device.type, enabled=False):
            if (rows := _rows(module, inputs.float())) is not None:
                gram = rows.mT @ rows
                self.state[name] = gram + self.state[name].to(gram.device) if name in self.state else gram

    def _gram(self, weight: Weight) -> torch.Tensor:
        gram = self.state[weight.name].to(weight.value.device)
        return gram / gram.diagonal(dim1=1, dim2=2).mean()

    def _grouped(self, weight: Weight, tensor: torch.Tensor) -> torch.Tensor:
        return weight.to_matrix(tensor).unflatten(0, (len(self.state[weight.name]), -1))

    def _factor(self, weight: Weight) -> torch.Tensor | None:
        """The upper Cholesky factor of the matrix's inverse."""
        if weight.name not in self.state or not (gram := self._gram(weight)).isfinite().all():
            return None
        identity = torch.eye(gram.shape[1], device=gram.device)
        for damping in (_DAMPING, 10 * _DAMPING, 1):  # float32 sums can leave it slightly indefinite
            lower, failed = torch.linalg.cholesky_ex(gram.flip(1, 2) + damping * identity)
            if not failed.any():
                return torch.linalg.solve_triangular(lower.flip(1, 2), identity, upper=True)
        return None


def _dot(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return (first * second).sum(-1, keepdim=True)


def _ratio(above: torch.Tensor, below: torch.Tensor) -> torch.Tensor:
    """Zero for a row that has converged."""
    return torch.where(below > 1e-30, above / below, 0)


def _rows(module: nn.Module, inputs: torch.Tensor) -> torch.Tensor | None:
    """What the weight's rows are multiplied with, as [group, sample, input]."""
    if inputs.is_nested:
        inputs = torch.cat(inputs.unbind())
    if is_linear(module):
        return inputs.reshape(1, -1, inputs.shape[-1])
    if not isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d):
        return None
    rank, mode = len(module.kernel_size), "constant" if module.padding_mode == "zeros" else module.padding_mode
    patches = functional.pad(
        inputs.reshape(-1, *inputs.shape[-rank - 1 :]), module._reversed_padding_repeated_twice, mode
    )
    for axis, (size, stride, gap) in enumerate(zip(module.kernel_size, module.stride, module.dilation, strict=True)):
        patches = patches.unfold(2 + axis, (size - 1) * gap + 1, stride)[..., ::gap]
    # From [batch, channel, *position, *kernel] to [group, batch, *position, *kernel, channel].
    patches = patches.unflatten(1, (module.groups, -1)).movedim(2, -1).movedim(1, 0)
    return patches.flatten(-rank - 1).flatten(1, -2)
