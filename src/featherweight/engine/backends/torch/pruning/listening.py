"""Watches the calls to a module, and makes some of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.modes import evaluating
from featherweight.engine.core.errors import InputError


class Listener:
    """A forward pre-hook that is deaf in a copy or a pickle of its module, so that a copy drives no pruner."""

    def __init__(self, hear: Callable[[Call], None] | None = None) -> None:
        self._hear = hear

    def attach(self, module: nn.Module) -> torch.utils.hooks.RemovableHandle:
        return module.register_forward_pre_hook(self, with_kwargs=True, prepend=True)

    def __call__(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        # Under DDP, Lightning calls the module to run its training_step, with another function in the place of forward.
        is_redirected = "ForwardRedirection" in getattr(vars(module).get("forward"), "__qualname__", "")
        if self._hear and not is_redirected:
            self._hear(Call(args, dict(kwargs)))

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Listener, ()


def backward_passes(
    module: nn.Module,
    parameters: list[torch.Tensor],
    batches: Iterable[tuple[Call, Any]],
    loss_func: Callable[..., Any] | None,
) -> Iterator[None]:
    """Yields with each batch's gradients in the parameters, in eval mode, and then leaves everything as it was."""
    before = [(x, x.requires_grad, x.grad) for x in parameters]
    try:
        for parameter in parameters:
            parameter.requires_grad_()
        for call, label in batches:
            with evaluating(module), torch.enable_grad():
                output = call.on_device_of(module)(module)
                loss = loss_func(output, *Call((label,)).on_device_of(module).args) if loss_func else _loss(output)
                gradients = torch.autograd.grad(loss.mean(), parameters, allow_unused=True)
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.grad = gradient
            yield
    finally:
        for parameter, requires_grad, gradient in before:
            parameter.requires_grad_(requires_grad).grad = gradient


def _loss(output: Any) -> torch.Tensor:
    loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", output)
    if not isinstance(loss, torch.Tensor) or (loss is output and loss.dim()):
        raise InputError("retrain_free needs a loss, and the model returns none. Pass loss_func(output, label).")
    return loss
