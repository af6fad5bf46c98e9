"""Holds pruned weights at zero."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import torch

from featherweight.engine.backends.torch.pruning.weights import Weight


class Masking:
    """The masks live here, and the parameters are changed in place, so the module gains nothing."""

    def __init__(self, weights: Iterable[Weight], *, low_memory: bool = False) -> None:
        self.weights = {weight.name: weight for weight in weights}
        self.masks = {name: torch.ones_like(x.value, dtype=torch.bool) for name, x in self.weights.items()}
        self._low_memory = low_memory
        self._active: list[Weight] = []
        self._factors: list[torch.Tensor] = []

    @property
    def sparsity(self) -> float:
        size = sum(mask.numel() for mask in self.masks.values())
        return (size - sum(int(mask.count_nonzero()) for mask in self.masks.values())) / max(1, size)

    @property
    def parameters(self) -> list[torch.Tensor]:
        return [x for weight in self.weights.values() for x in weight.parameters]

    def of(self, weight: Weight) -> torch.Tensor:
        """The mask follows its weight to another device."""
        self.masks[weight.name] = self.masks[weight.name].to(weight.parameters[0].device)
        return self.masks[weight.name]

    def set(self, masks: Mapping[str, torch.Tensor]) -> None:
        """Changes no weight yet."""
        self.masks.update(masks)
        self._active = [weight for name, weight in self.weights.items() if not self.masks[name].all()]
        self._factors = [x for weight in self._active for x in weight.parameter_masks(self.of(weight))]

    def zero(self) -> None:
        """Slower than `hold`, but it leaves no -0.0, and keeps the other weights of a normed layer as they are."""
        for weight in self._active:
            weight.write(weight.value.masked_fill(~self.of(weight), 0))
        self.hold()
        for parameter in (x for weight in self._active for x in weight.parameters):
            parameter.detach().add_(0.0)

    @torch.no_grad()
    def hold(self) -> None:
        """After every step: one fused product, which waits for no device."""
        parameters = [x for weight in self._active for x in weight.parameters]
        for i, (parameter, factor) in enumerate(zip(parameters, self._factors, strict=True)):
            # The fused kernel needs equal types and layouts, and the model may have been moved or cast.
            dtype = torch.bool if self._low_memory else parameter.dtype
            if factor.dtype != dtype or factor.device != parameter.device:
                self._factors[i] = torch.empty_like(parameter, dtype=dtype).copy_(factor)
        if parameters:
            torch._foreach_mul_(parameters, self._factors)
