"""Finds a model's layers and stages by watching it run on a few tokens."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import torch

from featherweight.engine.backends.huggingface.language.chain import Chain, NotAChain
from featherweight.engine.backends.huggingface.language.products import Products, Use
from featherweight.engine.backends.torch.arrays import for_core
from featherweight.engine.core.decoder import Stage
from featherweight.engine.core.graph import Layer

PROBE = torch.arange(1, 8)[None]


@dataclass(frozen=True)
class Anatomy:
    layers: dict[str, Layer]
    stages: list[Stage]
    parameters: dict[str, str]
    """The name of each layer's parameter."""
    matrices: dict[str, torch.Tensor]
    """Each layer's parameter, viewed as [output, input]."""
    biases: dict[str, torch.Tensor | None]
    transposed: set[str]
    """The layers whose parameter is [input, output]."""


@torch.no_grad()
def examine(chain: Chain) -> Anatomy:
    model = chain.model
    parameters = {name.removesuffix(".weight"): name for name, value in model.named_parameters() if value.ndim == 2}
    names = {id(model.get_parameter(parameter)): name for name, parameter in parameters.items()}
    (states, steps), front = _watched(names, lambda: chain.enter(PROBE))
    found = [front]
    closings: list[str | None] = [None]
    for step in steps:
        after, uses = _watched(names, partial(step, states))
        found.append(uses)
        closings.append(_closing(names, uses, partial(step, states), after))
        states = after
    logits, uses = _watched(names, lambda: chain.leave(PROBE, states))
    if not torch.allclose(logits, chain.logits(PROBE), rtol=1e-3, atol=1e-3):
        raise NotAChain(model)
    # The front runs again on the way to the last stage, and its own products are too few to be worth a stage.
    found = [[use for use in front if use.is_lookup], *found[1:], uses[len(front) :]]
    every = [use for uses in (front, *found[1:]) for use in uses]
    counts = Counter((use.name, use.is_lookup) for use in every)
    odd = {use.name for use in every if counts[use.name, use.is_lookup] > 1 or not _reads_each_token(use)}
    odd |= {use.name for use in front if not use.is_lookup}
    odd |= {use.name for uses in found[1:] for use in uses if use.is_lookup}
    found = [[use for use in uses if use.name not in odd] for uses in found]
    stages = [_stage(uses, closing) for uses, closing in zip(found, [*closings, None], strict=True)]
    used = {use.name: use for uses in found for use in uses}  # of a tied table, its product
    return Anatomy(
        {name: _layer(model, parameters[name], use) for name, use in used.items()},
        stages,
        {name: parameters[name] for name in used},
        {name: use.weights.detach() for name, use in used.items()},
        {name: use.bias for name, use in used.items()},
        {name for name, use in used.items() if use.is_transposed},
    )


def _watched(names: Mapping[int, str], run: Callable[[], Any]) -> tuple[Any, list[Use]]:
    uses: list[Use] = []

    def note(use: Use) -> torch.Tensor:
        uses.append(use)
        return use.result()

    with Products(names, note):
        return run(), uses


def _reads_each_token(use: Use) -> bool:
    return use.is_lookup or use.inputs.shape[:-1].numel() == PROBE.numel()


def _closing(names: Mapping[int, str], uses: list[Use], run: Callable[[], Any], output: torch.Tensor) -> str | None:
    if not uses or uses[-1].weights.shape[0] != output.shape[-1]:
        return None
    name = uses[-1].name
    nudge = torch.linspace(0.5, 1, output.shape[-1], device=output.device) * output.abs().mean()
    with Products(names, lambda use: use.result() + nudge if use.name == name else use.result()):
        return name if torch.allclose(run() - output, nudge, rtol=1e-2, atol=0) else None


def _stage(uses: list[Use], closing: str | None) -> Stage:
    products = groupby((use for use in uses if not use.is_lookup), lambda use: use.inputs.data_ptr())
    groups = tuple(tuple(use.name for use in group) for _, group in products)
    tables = tuple(use.name for use in uses if use.is_lookup)
    return Stage(groups, tables, closing if groups and groups[-1] == (closing,) else None)


def _layer(model: Any, parameter: str, use: Use) -> Layer:
    weight = model.get_parameter(parameter)
    owners = {name: x for name, x in model.named_modules() if any(own is weight for own in x.parameters(False))}
    types = [type(module).__name__ for module in owners.values()]
    matrix = use.weights.detach()
    return Layer(
        use.name,
        "embedding" if use.is_lookup else "linear",
        types[0],
        input="",
        shape=(1, matrix.shape[0], matrix.shape[1]),
        weights=lambda: for_core(matrix.contiguous())[None],
        bias=lambda: None if use.bias is None else use.bias.detach().cpu().numpy(),
        modes=("weight_only", "float"),
        source_names=tuple(owners),
        aliases=frozenset({parameter}),
        source_types=tuple(types[1:]),
    )
