"""Finds the weights that can take over a division of a tensor's channels, by trying each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import torch

from featherweight.engine.backends.huggingface.language.anatomy import PROBE, Anatomy
from featherweight.engine.backends.huggingface.language.chain import Chain

Fold = Sequence[torch.Tensor]
"""Views of parameters, whose last axis is the channel."""


@torch.no_grad()
def find_folds(chain: Chain, anatomy: Anatomy) -> dict[tuple[str, ...], Fold]:
    folds = {}
    states, steps = chain.enter(PROBE)
    for block, step, stage in zip(chain.blocks, steps, anatomy.stages[1:], strict=False):
        output = step(states)
        for index, group in enumerate(stage.groups):
            readers = [anatomy.matrices[name] for name in group]
            earlier = [name for group in stage.groups[:index] for name in group]
            for fold in _candidates(block, anatomy, earlier):
                if fold[0].shape[-1] == readers[0].shape[-1] and _keeps(fold, readers, step, states, output):
                    folds[group] = fold
                    break
        states = output
    return folds


@torch.no_grad()
def rescale(fold: Fold, readers: Sequence[torch.Tensor], divisors: torch.Tensor) -> None:
    divisors = divisors.to(fold[0].device)
    for tensor in fold:
        tensor.div_(divisors)
    for matrix in readers:
        matrix.mul_(divisors)


def _candidates(block: torch.nn.Module, anatomy: Anatomy, earlier: list[str]) -> Iterator[Fold]:
    for module in block.modules():
        own = list(module.parameters(recurse=False))
        if own and all(tensor.shape == own[0].shape and tensor.ndim == 1 for tensor in own):
            yield own
    for name in reversed(earlier):
        bias = anatomy.biases[name]
        yield [anatomy.matrices[name].T, *([] if bias is None else [bias])]


def _keeps(
    fold: Fold,
    readers: Sequence[torch.Tensor],
    step: Callable[[torch.Tensor], torch.Tensor],
    states: torch.Tensor,
    output: torch.Tensor,
) -> bool:
    # Powers of two change no rounding: a true fold gives the very same bits, and any fold can be undone.
    powers = 2.0 ** torch.randint(-2, 3, fold[0].shape[-1:], generator=torch.Generator().manual_seed(0))
    rescale(fold, readers, powers)
    try:
        return torch.equal(step(states), output)
    finally:
        rescale(fold, readers, 1 / powers)
