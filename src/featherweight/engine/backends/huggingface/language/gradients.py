"""How much each layer's errors matter to the model's predictions, from one backward pass a block at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch

from featherweight.engine.backends.huggingface.language.chain import Chain
from featherweight.engine.backends.huggingface.language.products import Products, Use
from featherweight.engine.backends.torch.arrays import for_core
from featherweight.engine.core.arrays import Array, namespace, to_host
from featherweight.engine.core.decoder import Sensitivity
from featherweight.engine.core.progress import Advance


def measure_sensitivity(chain: Chain, names: Mapping[int, str], windows: np.ndarray, advance: Advance) -> Sensitivity:
    tally, random = _Tally(), torch.Generator().manual_seed(0)
    for window in torch.from_numpy(windows).to(chain.device)[:, None]:
        with torch.no_grad(), Products(names):
            states, steps = chain.enter(window)
            inputs = [states]
            for step in steps:
                inputs.append(step(inputs[-1]))
        with torch.enable_grad(), Products(names, tally.watch):
            states = inputs.pop().requires_grad_()
            logits = chain.leave(window, states)
            [gradient] = torch.autograd.grad(logits, states, _drawn_gradient(logits.detach(), random))
            del logits
            for step in reversed(steps):
                states = inputs.pop().requires_grad_()
                [gradient] = torch.autograd.grad(step(states), states, gradient)
            if (states := chain.enter(window)[0]).requires_grad:
                states.backward(gradient)
        advance(1)
    return tally.finish()


def _drawn_gradient(logits: torch.Tensor, random: torch.Generator) -> torch.Tensor:
    """Of the cross-entropy with a token drawn from the model's own distribution."""
    chances = logits.softmax(-1)
    draws = torch.rand((len(chances[0]), 1), generator=random).to(chances.device, non_blocking=True)
    for rows, own_draws in zip(chances[0].split(64), draws.split(64), strict=True):
        drawn = torch.searchsorted(rows.cumsum(-1), own_draws)
        rows[torch.arange(len(rows), device=rows.device), drawn[:, 0].clamp(max=rows.shape[1] - 1)] -= 1
    return chances


class _Tally:
    def __init__(self) -> None:
        """Its sums stay on the model's device until `finish`."""
        self._outputs: dict[str, Array] = {}
        self._columns: dict[str, Array] = {}
        self._tokens: dict[str, list[Array]] = defaultdict(list)
        self._lookups: dict[tuple[str, int], list[tuple[Array, Array]]] = defaultdict(list)

    def finish(self) -> Sensitivity:
        rows = {}
        for (name, size), pairs in self._lookups.items():
            ids, squares = map(_joined, zip(*pairs, strict=True))
            rows[name] = np.bincount(ids, squares, size)
        outputs, columns = ({name: to_host(x) for name, x in sums.items()} for sums in (self._outputs, self._columns))
        return Sensitivity({name: _joined(parts) for name, parts in self._tokens.items()}, outputs, rows, columns)

    def watch(self, use: Use) -> torch.Tensor:
        result = use.result(observe=partial(self._add_product, use.name))
        if not use.is_lookup:
            return result
        result.requires_grad_().register_hook(partial(self._add_lookup, use))
        return result.clone()  # the model may change it in place

    def _add_product(self, name: str, gradient: torch.Tensor) -> None:
        matrix = for_core(gradient.reshape(-1, gradient.shape[-1]))
        einsum = namespace(matrix).einsum
        self._tokens[name].append(einsum("ij,ij->i", matrix, matrix))
        self._outputs[name] = self._outputs.get(name, 0) + einsum("ij,ij->j", matrix, matrix)

    def _add_lookup(self, use: Use, gradient: torch.Tensor) -> None:
        matrix = for_core(gradient.reshape(-1, gradient.shape[-1]))
        squares = namespace(matrix).einsum("ij,ij->i", matrix, matrix)
        self._lookups[use.name, len(use.weights)].append((for_core(use.inputs.flatten()), squares))
        self._columns[use.name] = self._columns.get(use.name, 0) + matrix.T @ matrix


def _joined(parts: Sequence[Array]) -> np.ndarray:
    return to_host(namespace(parts[0]).concatenate(parts))
