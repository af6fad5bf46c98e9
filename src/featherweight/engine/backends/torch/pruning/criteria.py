"""How much each weight or block matters. The lowest are pruned."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

import torch

from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.pruning.blocks import Blocks
from featherweight.engine.backends.torch.pruning.weights import Weight

_MOMENTUM = 0.9
# 0.9 to this power is below float32's precision, so earlier steps need not be scored.
_MOMENTUM_STEPS = 160
# The latest gradient that is finite, and GradScaler overflows now and then.
_LATEST_STEPS = 8


class Criterion:
    """By itself, magnitude."""

    horizon: float = 0
    """For how many steps before an update it needs to watch."""
    reads_gradients = reads_calls = freezes_weights = False

    def __init__(self) -> None:
        self.state: dict[str, torch.Tensor] = {}

    def see_gradients(self, sets: Sequence[Blocks]) -> bool:
        """Returns whether there were any."""
        return False

    def see_calls(self, root: torch.nn.Module, weights: Sequence[Weight], calls: Iterable[Call]) -> None:
        """The calls are on the model's device."""

    def of_weight(self, weight: Weight) -> torch.Tensor:
        return weight.value.float().abs()

    def of_blocks(self, blocks: Blocks, scores: Sequence[torch.Tensor], how: str) -> torch.Tensor | None:
        """`scores` are those `of_weight`. None if it has seen nothing to judge by."""
        return blocks.reduce(scores, how)

    def repair(self, weight: Weight, mask: torch.Tensor) -> None:
        """May change the weights that stay, before the others are zeroed."""


class _Running(Criterion):
    reads_gradients = True

    def __init__(self, decay: float) -> None:
        super().__init__()
        self._decay = decay
        self.horizon = math.inf if decay == 1 else _MOMENTUM_STEPS if decay else _LATEST_STEPS

    def _add(self, names: Sequence[str], terms: Sequence[torch.Tensor]) -> bool:
        """Takes over the terms' memory. A step that overflowed, which GradScaler skips, is skipped here too."""
        if not terms:
            return False
        earlier = [
            self.state[name].to(term.device) if name in self.state else torch.zeros_like(term)
            for name, term in zip(names, terms, strict=True)
        ]
        if self._decay:
            torch._foreach_add_(terms, earlier, alpha=self._decay)
        is_finite = torch.stack([term.sum().to(terms[0].device) for term in terms]).isfinite().all()
        if not is_finite.is_cpu:  # reading the flag would wait for the device
            terms = [torch.where(is_finite.to(x.device), x, y) for x, y in zip(terms, earlier, strict=True)]
        elif not is_finite:
            terms = earlier
        self.state.update(zip(names, terms, strict=True))
        return True


class Sensitivity(_Running):
    """|g| or |w g|, added to `decay` times the score so far."""

    def __init__(self, *, times_weight: bool, decay: float = 0) -> None:
        super().__init__(decay)
        self._times_weight = times_weight

    def see_gradients(self, sets: Sequence[Blocks]) -> bool:
        weights = {weight.name: weight for blocks in sets for weight in blocks.weights}
        gradients = {name: x.float() for name, weight in weights.items() if (x := weight.gradient) is not None}
        if not gradients:
            return False
        if self._times_weight:
            terms = torch._foreach_mul(list(gradients.values()), [weights[name].value for name in gradients])
            torch._foreach_abs_(terms)
        else:
            terms = torch._foreach_abs(list(gradients.values()))
        return self._add(list(gradients), terms)

    def of_weight(self, weight: Weight) -> torch.Tensor:
        value = weight.value
        return self.state.get(weight.name, torch.zeros_like(value, dtype=torch.float32)).to(value.device)

    def of_blocks(self, blocks: Blocks, scores: Sequence[torch.Tensor], how: str) -> torch.Tensor | None:
        return blocks.reduce(scores, how) if any((score > 0).any() for score in scores) else None


class MaskGradient(_Running):
    """The loss's gradient by a factor on each block. That is the block's sum of w g, so no such factor is added."""

    def __init__(self, *, power: int, decay: float, freezes_weights: bool = False) -> None:
        super().__init__(decay)
        self._power, self.freezes_weights = power, freezes_weights

    def see_gradients(self, sets: Sequence[Blocks]) -> bool:
        terms = {}
        for blocks in sets:
            pairs = [(weight.value.float(), weight.gradient) for weight in blocks.weights]
            if any(gradient is not None for _, gradient in pairs):
                products = [value * (0 if gradient is None else gradient) for value, gradient in pairs]
                terms[blocks.name] = blocks.reduce(products, "sum").abs().pow(self._power)
        return self._add(list(terms), list(terms.values()))

    def of_blocks(self, blocks: Blocks, scores: Sequence[torch.Tensor], how: str) -> torch.Tensor | None:
        found = self.state.get(blocks.name)
        return found if found is not None and found.any() else None


CRITERIA: dict[str, Callable[[], Criterion]] = {
    "magnitude": Criterion,
    "gradient": lambda: Sensitivity(times_weight=False),
    "snip": lambda: Sensitivity(times_weight=True),
    "snip_momentum": lambda: Sensitivity(times_weight=True, decay=_MOMENTUM),
    "block_mask": lambda: MaskGradient(power=1, decay=_MOMENTUM),
    "retrain_free": lambda: MaskGradient(power=2, decay=1, freezes_weights=True),
}
