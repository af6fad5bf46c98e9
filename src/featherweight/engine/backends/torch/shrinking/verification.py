"""Decides whether a smaller module still does what the original did."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.shrinking.ledger import Ledger
from featherweight.engine.backends.torch.shrinking.tracing import outputs_in, quietly
from featherweight.engine.core.errors import InputError

Item = TypeVar("Item")
Answers = list[torch.Tensor]

# Of an output's largest value. Sums in another order differ by a few units in the last place.
_TOLERANCE = 5e-5


def probes(module: nn.Module, example: Call) -> list[Call]:
    """The example, and those variations of it that the module accepts."""
    try:
        expected = answers(module, [example])
    except Exception as error:
        raise InputError(
            f"The model fails on example_inputs with {type(error).__name__}: {error}. Pass a tensor, a tuple of "
            "positional arguments or a dict of keywords that its forward accepts."
        ) from error
    if not expected:
        raise InputError("The model returns no tensor, so its outputs cannot be compared. Return them from forward.")
    with quietly():
        variations = [example.map(_negated), example.map(_shaken)]
    return [example, *(call for call in variations if _is_accepted(module, call, expected))]


def answers(module: nn.Module, calls: Sequence[Call]) -> Answers:
    found = []
    for call in calls:
        with quietly():
            found += [tensor.clone() for tensor in outputs_in(call.map(torch.clone)(module))]
    return found


def agree(expected: Answers, found: Answers) -> bool:
    if [x.shape for x in expected] != [x.shape for x in found]:
        return False
    for first, second in zip(expected, found, strict=True):
        if not first.is_floating_point() or not first.numel():
            if not torch.equal(first, second):
                return False
            continue
        share = max(_TOLERANCE, 4 * torch.finfo(first.dtype).eps)
        largest = first.nan_to_num(0, 0, 0).abs().max().item()
        if not torch.allclose(first, second, rtol=0, atol=share * largest + 1e-7, equal_nan=True):
            return False
    return True


def distances(expected: Answers, found: Answers) -> np.ndarray:
    """For each float output, the norm of the difference over that of the expected values."""
    pairs = [
        (x.double().nan_to_num(0, 0, 0), y.double().nan_to_num(0, 0, 0))
        for x, y in zip(expected, found, strict=True)
        if x.is_floating_point()
    ]
    return np.array([(x - y).norm().item() / max(x.norm().item(), 1e-12) for x, y in pairs])


def same_course(before: Ledger, after: Ledger) -> bool:
    """Whether only channel axes changed. `view(b, t, 4, -1)` takes fewer heads, and cuts them in the wrong places."""
    if before.passes != after.passes or len(before.reshapes) != len(after.reshapes):
        return False
    return all(
        len(old.shape) == len(new.shape)
        and all(size == new.shape[axis] or axis in old.channel_axes for axis, size in enumerate(old.shape))
        for old, new in zip(before.reshapes, after.reshapes, strict=True)
    )


def most_that_work(items: list[Item], works: Callable[[list[Item]], bool]) -> list[Item]:
    """Tries all at once, and halves what fails. The last call of `works` that succeeds is for the result."""
    accepted: list[Item] = []
    waiting = [items] if items else []
    while waiting:
        part = waiting.pop()
        if works(accepted + part):
            accepted += part
        elif len(part) > 1:
            waiting += [part[len(part) // 2 :], part[: len(part) // 2]]
    return accepted


def _negated(tensor: torch.Tensor) -> torch.Tensor:
    return -tensor if tensor.is_floating_point() and not _is_mask(tensor) else tensor


def _shaken(tensor: torch.Tensor) -> torch.Tensor:
    if _is_mask(tensor) or not tensor.dim():
        return tensor
    if tensor.is_floating_point():
        return tensor + torch.randn_like(tensor) * (tensor.square().mean().sqrt().item() or 1.0)
    return tensor.roll(1, -1)  # the only integers known to be valid are those given


def _is_mask(tensor: torch.Tensor) -> bool:
    """An example of all zeros or all ones is taken for a placeholder if it is in float."""
    if not tensor.is_floating_point():
        return tensor.dtype == torch.bool or len(tensor.unique()) <= 2
    return len(tensor.unique()) == 2 and bool((tensor == 0).any())


def _is_accepted(module: nn.Module, call: Call, expected: Answers) -> bool:
    try:
        found = answers(module, [call])
    except Exception:
        return False
    return all(x.isfinite().all() for x in found) or not all(x.isfinite().all() for x in expected)
