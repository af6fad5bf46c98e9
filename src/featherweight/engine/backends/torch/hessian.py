"""How sharply a loss curves in each of a module's weight tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.integers.converted import in_float
from featherweight.engine.core.errors import InputError

_DIRECTIONS = 32


def mean_curvatures(
    module: nn.Module, batches: Sequence[tuple[Call, Any]], loss_of: Callable[[Any, Any], torch.Tensor], seed: int
) -> dict[str, float]:
    """The Hessian's trace over the number of weights, by parameter, from Hutchinson's estimate vᵀHv."""
    module, generator = in_float(module).eval(), torch.Generator().manual_seed(seed)
    weights = {name: x.requires_grad_() for name, x in module.named_parameters() if x.dim() >= 2}
    totals, repeats = dict.fromkeys(weights, 0.0), -(-_DIRECTIONS // len(batches))
    # The fused attention kernels have no second derivative.
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
        for call, label in batches:
            loss = loss_of(call.map(torch.clone)(module), label)
            if not torch.is_tensor(loss) or not loss.requires_grad:
                raise InputError(f"Expected hawq_v2_loss to return a tensor with a gradient, found {loss!r:.80}.")
            found = torch.autograd.grad(loss.mean(), list(weights.values()), create_graph=True, allow_unused=True)
            gradients = {name: x for name, x in zip(weights, found, strict=True) if x is not None and x.requires_grad}
            for _ in range(repeats if gradients else 0):
                signs = [torch.randint(2, x.shape, generator=generator).to(x) * 2 - 1 for x in gradients.values()]
                inputs = [weights[name] for name in gradients]
                products = torch.autograd.grad(list(gradients.values()), inputs, signs, True, materialize_grads=True)
                for name, sign, product in zip(gradients, signs, products, strict=True):
                    totals[name] += (sign * product).mean().item()
    return {name: total / (repeats * len(batches)) for name, total in totals.items()}
