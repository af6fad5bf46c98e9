"""Takes a model's forward pass apart into stages, by standing in for its blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch

from featherweight.engine.backends.torch.arrays import device_of
from featherweight.engine.core.errors import InputError


class Halt(Exception):
    """Ends a forward pass that has given what was wanted of it."""


class NotAChain(InputError):
    def __init__(self, model: Any) -> None:
        super().__init__(
            f"{type(model).__name__} is not a plain chain of blocks, each of which reads only the one before it, so it "
            "cannot be quantized block by block. Export it to ONNX yourself, and pass that file with .npz data."
        )


class Chain:
    def __init__(self, model: Any) -> None:
        self.model, self.blocks, self.device = model, _find_blocks(model), device_of(model)
        self._outputs: list[Any] = []
        hooks = [block.register_forward_hook(lambda *call: self._outputs.append(call[2])) for block in self.blocks]
        try:
            with torch.no_grad():
                self.logits(torch.zeros((1, 2), dtype=torch.long))
        finally:
            for hook in hooks:
                hook.remove()
        if len(self._outputs) != len(self.blocks):
            raise NotAChain(model)

    def logits(self, ids: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=ids.to(self.device), use_cache=False, return_dict=True).logits

    def enter(self, ids: torch.Tensor) -> tuple[torch.Tensor, list[Callable[[torch.Tensor], torch.Tensor]]]:
        """The first block's input, and each block as a function of its input, with the arguments for these ids."""
        calls: list[tuple[tuple[Any, ...], dict[str, Any]]] = []

        def record(index: int, *args: Any, **kwargs: Any) -> Any:
            calls.append((args, kwargs))
            if index == len(self.blocks) - 1:
                raise Halt
            return self._as_output(index, _states_in(args, kwargs))

        with self._standing_in(record), suppress(Halt):
            self.logits(ids)
        steps = [partial(_run_block, block, *call) for block, call in zip(self.blocks, calls, strict=True)]
        return _states_in(*calls[0]), list(steps)

    def leave(self, ids: torch.Tensor, states: torch.Tensor) -> torch.Tensor:
        """The logits, from the last block's output."""
        with self._standing_in(lambda index, *args, **kwargs: self._as_output(index, states)):
            return self.logits(ids)

    def _as_output(self, index: int, states: torch.Tensor) -> Any:
        real = self._outputs[index]
        return states if isinstance(real, torch.Tensor) else (states, *[None] * (len(real) - 1))

    @contextmanager
    def _standing_in(self, forward: Callable[..., Any]) -> Iterator[None]:
        for index, block in enumerate(self.blocks):
            block.forward = partial(forward, index)
        try:
            yield
        finally:
            for block in self.blocks:
                del block.forward


def _find_blocks(model: Any) -> list[torch.nn.Module]:
    lists = [module for module in model.modules() if isinstance(module, torch.nn.ModuleList) and len(module)]
    if not lists:
        raise NotAChain(model)
    return list(max(lists, key=lambda blocks: sum(weight.numel() for weight in blocks.parameters())))


def _states_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor:
    return args[0] if args else kwargs["hidden_states"]


def _run_block(block: Any, args: tuple[Any, ...], kwargs: dict[str, Any], states: torch.Tensor) -> torch.Tensor:
    output = block(states, *args[1:], **kwargs) if args else block(**kwargs | {"hidden_states": states})
    return output if isinstance(output, torch.Tensor) else output[0]
