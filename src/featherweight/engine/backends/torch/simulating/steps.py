"""Tells when a step of quantization-aware training ends, in a loop that calls no step hooks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import torch

from featherweight.engine.backends.torch.calls import tensors_in
from featherweight.engine.backends.torch.ranks.peers import Peers


class StepGuesser:
    """A step ends with its backward pass, or else when the module is next entered.

    Among several ranks it ends only with a backward pass that they all make, and at once: one rank may go on alone to
    evaluate or to take a checkpoint.
    """

    def __init__(self, peers: Peers, advance: Callable[[], None]) -> None:
        self._peers, self._advance = peers, advance
        self.is_driven = False
        """Whether the loop has called a step hook after all."""
        self.reset()

    def reset(self) -> None:
        self._first_entry: torch.nn.Module | None = None
        self._backward: Literal["none", "awaited", "done"] = "none"
        self._is_joint = False

    def enter(self, entry: torch.nn.Module, *, trains: bool) -> None:
        if self._backward == "done" or (self._backward == "none" and (entry is self._first_entry or not trains)):
            self.settle()
        if trains and not self.is_driven:
            self._first_entry = entry if self._first_entry is None else self._first_entry
            self._is_joint = bool(self._peers.team) and self._peers.was_inside and not self._peers.accumulates

    def leave(self, result: Any) -> None:
        for output in () if self.is_driven else (x for x in tensors_in(result) if x.grad_fn):
            self._backward = "awaited"
            output.register_hook(self.see_backward)

    def see_backward(self, gradient: torch.Tensor | None = None) -> None:
        self._backward = "done"
        if self._is_joint:
            self._is_joint = False
            self._peers.after_backward(self._advance)

    def settle(self) -> None:
        if self._first_entry is not None and not self._peers.team:
            self._advance()
