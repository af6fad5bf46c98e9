"""Carries a feature's gradient into a block under reentrant checkpointing.

Such a block first runs without a graph, so what is captured there leads nowhere. The feature's gradient is kept
instead, and sent into the graph that the block builds when the backward pass runs it again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch


def is_graph_deferred() -> bool:
    """Unlike `no_grad`, the forward of an autograd Function turns off forward-mode gradients too."""
    return not (torch.is_grad_enabled() or torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


class Relay:
    def __init__(self) -> None:
        self._waiting: dict[Hashable, list[tuple[torch.Tensor, torch.Tensor]]] = defaultdict(list)

    def stand_in(self, key: Hashable, values: torch.Tensor, results: Sequence[torch.Tensor]) -> torch.Tensor:
        """The same values, with a gradient. It is known before the backward pass goes on into the model's `results`."""
        if not results or not values.is_floating_point():
            return values
        return _Tie.apply(lambda gradient: self._waiting[key].append((values, gradient)), values, *results)

    def deliver(self, key: Hashable, recomputed: torch.Tensor) -> None:
        waiting = self._waiting[key]
        alike = [index for index, (values, _) in enumerate(waiting) if values.shape == recomputed.shape]
        if not alike or not recomputed.requires_grad:
            return
        # Blocks are recomputed in reverse, so only the values tell a layer's calls apart.
        index = alike[0]
        if len(alike) > 1:
            index = min(alike, key=lambda x: (waiting[x][0] - recomputed.detach()).float().abs().sum().item())
        # At once, since an in-place operation on a view would drop a tensor hook.
        with torch.autocast(recomputed.device.type, enabled=False):
            torch.autograd.backward(recomputed, waiting.pop(index)[1], retain_graph=True)

    def clear(self) -> None:
        self._waiting.clear()


class _Tie(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, keep: Callable[[torch.Tensor], None], values: torch.Tensor, *results: torch.Tensor
    ) -> torch.Tensor:
        context.keep, context.forms = keep, [(x.shape, x.dtype, x.device) for x in results]
        return values.clone()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        context.keep(gradient)
        # Zeros make the block run again even if the loss has no other use for the model's results.
        zeros = (torch.zeros(shape, dtype=dtype, device=device) for shape, dtype, device in context.forms)
        return None, None, *zeros
