"""The layers that make one vector of a sentence's tokens, in a form that exports."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from safetensors.torch import load_file


class SentenceHead(torch.nn.Module):
    def __init__(self, pooling: Sequence[str], steps: Sequence[dict[str, str] | None]) -> None:
        """The arguments are those of `SentenceModules`."""
        super().__init__()
        self._pooling = pooling
        self.steps = torch.nn.Sequential(*(_dense(**step) if step else _Normalize() for step in steps))

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        real = mask[..., None].to(tokens.dtype)
        return self.steps(torch.cat([_pooled(mode, tokens, real) for mode in self._pooling], dim=-1))


def _pooled(mode: str, tokens: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
    if mode == "cls":
        return tokens[:, 0]
    if mode == "max":
        return tokens.masked_fill(real == 0, -1e9).amax(1)
    weights = real
    if mode == "weightedmean":
        weights = real * real.cumsum(1)
    elif mode == "lasttoken":
        weights = real * (real.cumsum(1) == real.sum(1, keepdim=True))
    total = weights.sum(1).clamp(min=1)
    return (tokens * weights).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


class _Normalize(torch.nn.Module):
    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(vectors, dim=-1)


def _dense(weights: str, activation: str) -> torch.nn.Module:
    state = {name.removeprefix("linear."): values for name, values in load_file(weights).items()}
    outputs, inputs = state["weight"].shape
    linear = torch.nn.Linear(inputs, outputs, bias="bias" in state)
    linear.load_state_dict(state)
    return torch.nn.Sequential(linear, getattr(torch.nn, activation)())
