"""How much each layer's errors matter to the model's predictions, from one backward pass a block at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch

from featherweight.engine.backends.huggingface.language.chain import Chain
from featherweight.engine.backends.huggingface.language.products import Products, Use
from featherweight.engine.core.decoder import Sensitivity


def measure_sensitivity(
    chain: Chain, names: Mapping[int, str], windows: np.ndarray, advance: Callable[[int], None]
) -> Sensitivity:
    tally, random = _Tally(), torch.Generator().manual_seed(0)
    for window in torch.from_numpy(windows)[:, None]:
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
    tally.found.tokens = {name: np.concatenate(parts) for name, parts in tally.tokens.items()}
    return tally.found


def _drawn_gradient(logits: torch.Tensor, random: torch.Generator) -> torch.Tensor:
    """Of the cross-entropy with a token drawn from the model's own distribution."""
    chances = logits.softmax(-1)
    for rows in chances[0].split(64):
        drawn = torch.searchsorted(rows.cumsum(-1), torch.rand((len(rows), 1), generator=random))
        rows[torch.arange(len(rows)), drawn[:, 0].clamp(max=rows.shape[1] - 1)] -= 1
    return chances


class _Tally:
    def __init__(self) -> None:
        self.found = Sensitivity()
        self.tokens: dict[str, list[np.ndarray]] = defaultdict(list)

    def watch(self, use: Use) -> torch.Tensor:
        result = use.result(observe=partial(self._add_product, use.name))
        if not use.is_lookup:
            return result
        result.requires_grad_().register_hook(partial(self._add_lookup, use))
        return result.clone()  # the model may change it in place

    def _add_product(self, name: str, gradient: torch.Tensor) -> None:
        matrix = gradient.reshape(-1, gradient.shape[-1]).numpy()
        self.tokens[name].append(np.einsum("ij,ij->i", matrix, matrix))
        self.found.outputs[name] = self.found.outputs.get(name, 0) + np.einsum("ij,ij->j", matrix, matrix)

    def _add_lookup(self, use: Use, gradient: torch.Tensor) -> None:
        matrix = gradient.reshape(-1, gradient.shape[-1]).numpy()
        rows = np.bincount(use.inputs.flatten(), np.einsum("ij,ij->i", matrix, matrix), len(use.weights))
        self.found.rows[use.name] = self.found.rows.get(use.name, 0) + rows
        self.found.columns[use.name] = self.found.columns.get(use.name, 0) + matrix.T @ matrix
