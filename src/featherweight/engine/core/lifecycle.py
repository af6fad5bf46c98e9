"""The hooks of a training loop, driven in one order for any list of techniques."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from featherweight.engine.core.errors import InputError, OrderError

HOOKS = (
    "on_train_begin",
    "on_epoch_begin",
    "on_step_begin",
    "on_after_compute_loss",
    "on_before_optimizer_step",
    "on_after_optimizer_step",
    "on_step_end",
    "on_epoch_end",
    "on_before_eval",
    "on_after_eval",
    "on_train_end",
)


class Lifecycle:
    """A technique is any object with some of the hooks. A hook may leave out trailing arguments that it does not need.

    Whatever the loop omits, a technique sees one `on_train_begin` first, and one `on_after_optimizer_step` per step.
    Hooks run in the list's order, except that a technique with `ends_last`, which fixes the weights, ends last.
    """

    def __init__(self, techniques: Iterable[object]) -> None:
        self.restart(techniques)

    def restart(self, techniques: Iterable[object]) -> None:
        self.techniques = list(techniques)
        for technique in self.techniques:
            if isinstance(technique, type) or not any(callable(getattr(technique, hook, None)) for hook in HOOKS):
                raise InputError(f"Expected an object with any of {', '.join(HOOKS)}, found {technique!r:.80}.")
        self.begun = self.ended = False
        self.holds_end = False
        """While set, `on_train_end` is left to whoever runs the loop's function."""
        self.follows_optimizer = False
        """Once the loop has called an optimizer hook, a step without one only accumulates gradients."""
        self._owes_advance = False

    def on_train_begin(self, dataloader: Any = None) -> None:
        if not self.begun:
            self._fire("on_train_begin", dataloader)
            self.begun = True

    def on_epoch_begin(self, epoch: int) -> list[Any]:
        self._require_training("on_epoch_begin")
        return self._fire("on_epoch_begin", epoch)

    def on_step_begin(self, batch_id: int) -> list[Any]:
        self._require_training("on_step_begin")
        self._settle()
        self._owes_advance = not self.follows_optimizer
        return self._fire("on_step_begin", batch_id)

    def on_after_compute_loss(
        self, input: Any, student_output: Any, student_loss: Any, teacher_output: Any = None
    ) -> Any:
        """Returns the loss to train on. Each technique gets the loss that the one before it returned."""
        for hook in self._hooks("on_after_compute_loss"):
            loss = _call(hook, input, student_output, student_loss, teacher_output)
            student_loss = student_loss if loss is None else loss
        return student_loss

    def on_before_optimizer_step(self) -> list[Any]:
        self._require_training("on_before_optimizer_step")
        if self.follows_optimizer:
            self._settle()
        self.follows_optimizer = self._owes_advance = True
        return self._fire("on_before_optimizer_step")

    def on_after_optimizer_step(self) -> list[Any]:
        self._require_training("on_after_optimizer_step")
        self.follows_optimizer, self._owes_advance = True, False
        return self._fire("on_after_optimizer_step")

    def on_step_end(self) -> list[Any]:
        self._require_training("on_step_end")
        self._settle()
        return self._fire("on_step_end")

    def on_epoch_end(self) -> list[Any]:
        self._settle()
        return self._fire("on_epoch_end")

    def on_before_eval(self) -> list[Any]:
        return self._fire("on_before_eval")

    def on_after_eval(self) -> list[Any]:
        return self._fire("on_after_eval")

    def on_train_end(self) -> None:
        if self.ended or self.holds_end:
            return
        self.on_train_begin()
        self._settle()
        for technique in sorted(self.techniques, key=lambda technique: getattr(technique, "ends_last", False) is True):
            getattr(technique, "on_train_end", lambda: None)()
        self.ended = True

    def _require_training(self, hook: str) -> None:
        if self.ended:
            raise OrderError(
                f"{hook} was called after on_train_end, which finished the model. Call on_train_end once, after the "
                "last epoch; to train again, call prepare_compression on the float model."
            )
        self.on_train_begin()

    def _settle(self) -> None:
        if self._owes_advance:
            self._owes_advance = False
            self._fire("on_after_optimizer_step")

    def _hooks(self, name: str) -> list[Callable[..., Any]]:
        return [hook for technique in self.techniques if callable(hook := getattr(technique, name, None))]

    def _fire(self, name: str, *arguments: Any) -> list[Any]:
        """What the hooks returned, other than None."""
        results = [_call(hook, *arguments) for hook in self._hooks(name)]
        return [result for result in results if result is not None]


def _call(hook: Callable[..., Any], *arguments: Any) -> Any:
    if arguments:
        try:
            kinds = [parameter.kind for parameter in inspect.signature(hook).parameters.values()]
        except ValueError:  # some built-ins have no signature
            return hook(*arguments)
        if inspect.Parameter.VAR_POSITIONAL not in kinds:
            arguments = arguments[: sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)]
    return hook(*arguments)
