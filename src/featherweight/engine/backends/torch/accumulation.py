"""Tells the batches that a loop accumulates for its first step from steps of their own."""

from __future__ import annotations

import torch
from torch import nn

_SAMPLED = 256


class FirstStep:
    """Until a loop has called an optimizer hook, only the weights can show whether its optimizer has stepped.

    A pruned weight never comes back, so a batch that may only have accumulated must not advance the schedule yet.
    """

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._samples: list[torch.Tensor] | None = None
        self.is_over = False
        self.doubtful = 0
        """The batches held back. They count after all if the loop turns out to call no optimizer hook."""

    def begin_batch(self) -> None:
        if not self.is_over:
            self._samples = self._sample()

    def holds_back(self) -> bool:
        """Whether the batch that just ended left gradients, and the weights as they were."""
        if self._samples is None or all(x.grad is None for x in self._module.parameters()):
            return False
        pairs = zip(self._samples, self._sample(), strict=False)
        is_held = all(torch.equal(before.to(now), now) for before, now in pairs)
        self.doubtful += is_held
        return is_held

    def end(self) -> int:
        """Returns the number of batches that were held back."""
        doubtful, self.doubtful, self._samples, self.is_over = self.doubtful, 0, None, True
        return doubtful

    def _sample(self) -> list[torch.Tensor]:
        trained = (x.detach() for x in self._module.parameters() if x.requires_grad and not nn.parameter.is_lazy(x))
        return [x.flatten()[:: max(1, x.numel() // _SAMPLED)].clone() for x in trained]
