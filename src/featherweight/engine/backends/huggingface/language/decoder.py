"""A causal model of transformers in the role of a `Decoder`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch

from featherweight.engine.backends.huggingface.language.anatomy import examine
from featherweight.engine.backends.huggingface.language.chain import Chain, Halt
from featherweight.engine.backends.huggingface.language.folds import Fold, find_folds, rescale
from featherweight.engine.backends.huggingface.language.gradients import measure_sensitivity
from featherweight.engine.backends.huggingface.language.products import Products, Use
from featherweight.engine.backends.torch.arrays import for_core
from featherweight.engine.core.arrays import Array
from featherweight.engine.core.decoder import Sensitivity, Visit
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.progress import Advance


class TorchDecoder:
    """Takes the model over: it must be in float32 on one device, and `rescale` changes its parameters."""

    def __init__(self, model: Any) -> None:
        self.model = model.eval().requires_grad_(False)
        for name, values in model.named_parameters():
            if not values.sum().isfinite():
                raise InputError(f"The weights {name} hold NaN or infinity. Has training diverged?")
        self.chain = Chain(model)
        self.anatomy = examine(self.chain)
        self.layers, self.stages = self.anatomy.layers, self.anatomy.stages
        self.names = {id(model.get_parameter(parameter)): name for name, parameter in self.anatomy.parameters.items()}

    def stream(self, windows: np.ndarray, tables: Mapping[str, Array]) -> _Stream:
        return _Stream(self, torch.from_numpy(windows).to(self.chain.device), tables)

    def sensitivity(self, windows: np.ndarray, advance: Advance) -> Sensitivity:
        return measure_sensitivity(self.chain, self.names, windows, advance)

    def can_rescale(self, group: tuple[str, ...]) -> bool:
        return group in self._folds

    def rescale(self, group: tuple[str, ...], divisors: np.ndarray) -> None:
        rescale(self._folds[group], [self.anatomy.matrices[name] for name in group], torch.from_numpy(divisors))

    def parameter(self, name: str) -> np.ndarray:
        return self.model.get_parameter(name).detach().numpy()

    def last_states(self, window: np.ndarray) -> np.ndarray:
        """The last block's output: far smaller than the logits, which follow from it cheaply."""
        with torch.no_grad(), Products(self.names):
            states, steps = self.chain.enter(torch.from_numpy(window)[None])
            for step in steps:
                states = step(states)
        return states[0].numpy()

    def logits(self, window: np.ndarray, last_states: np.ndarray) -> np.ndarray:
        with torch.no_grad(), Products(self.names):
            return self.chain.leave(torch.from_numpy(window)[None], torch.from_numpy(last_states)[None])[0].numpy()

    @cached_property
    def _folds(self) -> dict[tuple[str, ...], Fold]:
        return find_folds(self.chain, self.anatomy)


class _Stream:
    def __init__(self, decoder: TorchDecoder, ids: torch.Tensor, tables: Mapping[str, Array]) -> None:
        self._decoder, self._ids, self._done = decoder, ids, 0
        with torch.no_grad(), Products(decoder.names, lambda use: _result(use, tables.get(use.name))):
            self._states, self._steps = decoder.chain.enter(ids)

    @property
    def states(self) -> Array:
        self._states = self._states.contiguous()
        return for_core(self._states.flatten(0, -2))

    def advance(self, visit: Visit) -> None:
        self._done += 1
        groups, is_last = self._decoder.stages[self._done].groups, self._done > len(self._steps)

        def compute(use: Use) -> torch.Tensor:
            if use.is_lookup:
                return use.result()
            weights = visit(use.name, for_core(use.inputs.flatten(0, -2)))
            if is_last and use.name == groups[-1][-1]:
                raise Halt
            return _result(use, weights)

        with torch.no_grad(), Products(self._decoder.names, compute), suppress(Halt):
            if not is_last:
                self._states = self._steps[self._done - 1](self._states)
            elif groups:
                self._decoder.chain.leave(self._ids, self._states)


def _result(use: Use, weights: Array | None) -> torch.Tensor:
    return use.result(None if weights is None else torch.as_tensor(weights))
