"""What of a module the ranks have alike."""

from __future__ import annotations

import hashlib

import torch
from torch import nn

from featherweight.engine.backends.torch.integers.integer_weight import IntegerWeight

_SAMPLED = 64


def fingerprint(root: nn.Module, *, with_values: bool = True) -> str:
    """Of its parameters' names and shapes, and of a sample of their values."""
    digest = hashlib.sha256()
    for name, parameter in (pair for pair in root.named_parameters() if not nn.parameter.is_lazy(pair[1])):
        digest.update(f"{name}{list(parameter.shape)}".encode())
        if isinstance(parameter, IntegerWeight):
            digest.update(parameter.rounded.scale.tobytes())
        elif with_values:
            sample = parameter.detach().flatten()[:: max(1, parameter.numel() // _SAMPLED)]
            digest.update(repr(sample.tolist()).encode())
    return digest.hexdigest()


def shared_buffers(root: nn.Module) -> list[torch.Tensor]:
    """DistributedDataParallel sends the first rank's before each pass, so the last pass leaves them apart."""
    return [x for x in root.buffers() if x.layout == torch.strided and not nn.parameter.is_lazy(x)]
