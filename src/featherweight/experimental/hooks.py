"""A component's hooks: the calls that a loop makes, and the functions that users register for them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from featherweight.conf.places import suggestion
from featherweight.config import checks
from featherweight.engine.core.lifecycle import HOOKS, Lifecycle

ALIASES = {
    "pre_epoch_begin": "on_train_begin",
    "post_epoch_end": "on_train_end",
    "on_batch_begin": "on_step_begin",
    "on_batch_end": "on_step_end",
    "on_post_grad": "on_before_optimizer_step",
}


class Registered:
    """A user's function, as a technique with one hook. It gets as many of the scope's arguments as it has room for."""

    def __init__(self, scope: str, hook: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._parts = scope, hook, tuple(args), dict(kwargs)
        self._count = _room(*self._parts)
        self.ends_last = True  # so that it sees the finished model
        setattr(self, scope, self._call)

    def is_like(self, other: Registered) -> bool:
        try:
            return self._parts == other._parts
        except (ValueError, RuntimeError):  # two arrays, which are not the same object
            return False

    def _call(self, *arguments: Any) -> Any:
        _, hook, args, kwargs = self._parts
        return hook(*arguments[: self._count], *args, **kwargs)


class _Plain(Lifecycle):
    """With no compression to keep in step, each hook fires when it is called, and only then."""

    def call(self, scope: str, *arguments: Any) -> Any:
        is_chained = scope == "on_after_compute_loss"
        return self.on_after_compute_loss(*arguments) if is_chained else self._fire(scope, *arguments)


class Hooked:
    def __init__(self) -> None:
        self._registered: list[Registered] = []
        self._lifecycle: Lifecycle | None = None

    def register_hook(
        self,
        scope: str,
        hook: Callable[..., Any],
        input_args: Sequence[Any] | None = None,
        input_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        """The hook is called with the scope's own arguments, then `input_args`, then `input_kwargs`."""
        if (name := ALIASES.get(scope, scope) if isinstance(scope, str) else None) not in HOOKS:
            hint = suggestion(scope, HOOKS)
            valid = f" The scopes are: {', '.join(HOOKS)}." * hint.endswith("?")
            raise checks.ArgumentError(f"There is no hook scope {scope!r}. {hint}{valid}")
        if not callable(hook):
            raise checks.expected("hook", "a function", hook)
        args = () if input_args is None else input_args if isinstance(input_args, list | tuple) else [input_args]
        new = Registered(name, hook, args, checks.mapping("input_kwargs", {} if input_kwargs is None else input_kwargs))
        if not any(map(new.is_like, self._registered)):
            self._registered.append(new)
            if self._lifecycle:
                self._lifecycle.techniques.append(new)

    def on_train_begin(self, dataloader: Any = None) -> None:
        self._fire("on_train_begin", dataloader)

    def on_epoch_begin(self, epoch: int) -> list[Any]:
        return self._results("on_epoch_begin", epoch)

    def on_step_begin(self, batch_id: int) -> list[Any]:
        return self._results("on_step_begin", batch_id)

    def on_after_compute_loss(
        self, input: Any, student_output: Any, student_loss: Any, teacher_output: Any = None
    ) -> Any:
        """Returns the loss to train on. Each hook gets the loss that the one before it returned."""
        return self._fire("on_after_compute_loss", input, student_output, student_loss, teacher_output)

    def on_before_optimizer_step(self) -> list[Any]:
        return self._results("on_before_optimizer_step")

    def on_after_optimizer_step(self) -> list[Any]:
        return self._results("on_after_optimizer_step")

    def on_step_end(self) -> list[Any]:
        return self._results("on_step_end")

    def on_epoch_end(self) -> list[Any]:
        return self._results("on_epoch_end")

    def on_before_eval(self) -> list[Any]:
        return self._results("on_before_eval")

    def on_after_eval(self) -> list[Any]:
        return self._results("on_after_eval")

    def on_train_end(self) -> None:
        self._fire("on_train_end")

    # The old names call the new ones, which a subclass may have overridden.

    def pre_epoch_begin(self, dataloader: Any = None) -> None:
        self.on_train_begin(dataloader)

    def post_epoch_end(self) -> None:
        self.on_train_end()

    def on_batch_begin(self, batch_id: int) -> list[Any]:
        return self.on_step_begin(batch_id)

    def on_batch_end(self) -> list[Any]:
        return self.on_step_end()

    def on_post_grad(self) -> list[Any]:
        return self.on_before_optimizer_step()

    def _techniques(self) -> Iterable[object]:
        """New ones, for one run."""
        return ()

    def _start(self) -> Lifecycle | None:
        """The run that the hooks drive, if there is anything to compress."""
        if self._lifecycle is None and (techniques := list(self._techniques())):
            self._lifecycle = Lifecycle([*techniques, *self._registered])
        return self._lifecycle

    def _drop_run(self) -> None:
        """Takes the techniques of an unfinished run off the model."""
        lifecycle, self._lifecycle = self._lifecycle, None
        for technique in lifecycle.techniques if lifecycle and not lifecycle.ended else ():
            getattr(technique, "_drop_run" if isinstance(technique, Hooked) else "detach", lambda: None)()

    def _fire(self, scope: str, *arguments: Any) -> Any:
        if lifecycle := self._start():
            return getattr(lifecycle, scope)(*arguments)
        return _Plain(self._registered).call(scope, *arguments)

    def _results(self, scope: str, *arguments: Any) -> list[Any]:
        """Those of the components inside a combination come in one list with the rest."""
        found = self._fire(scope, *arguments)
        return _Results(x for result in found for x in (result if isinstance(result, _Results) else [result]))


class _Results(list[Any]):
    pass


def _room(scope: str, hook: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    most = len(inspect.signature(getattr(Lifecycle, scope)).parameters) - 1
    try:
        signature = inspect.signature(hook)
    except ValueError:  # some built-ins have no signature
        return most
    for count in range(most, -1, -1):
        try:
            signature.bind(*[None] * count, *args, **kwargs)
        except TypeError:
            continue
        return count
    raise checks.ArgumentError(
        f"A hook with the parameters {signature} does not fit {scope}. It is called with up to {most} arguments of "
        f"the scope, then the {len(args)} of input_args, then the keys of input_kwargs, {list(kwargs)}."
    )
