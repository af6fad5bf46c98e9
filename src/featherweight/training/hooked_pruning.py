"""`prepare_pruning`: prunes in a loop that calls no hooks, or with no loop at all."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from featherweight.config import WeightPruningConfig, checks
from featherweight.model import Model, is_module
from featherweight.training.callbacks import CallBacks

if TYPE_CHECKING:
    from featherweight.engine.backends.torch.pruning.scheduled import ScheduledPruner
    from featherweight.training.pruning import PruningCallbacks


class Pruning(CallBacks):
    """Once it follows an optimizer, calls of the two optimizer hooks are ignored, so that no step counts twice."""

    def __init__(self, technique: PruningCallbacks) -> None:
        super().__init__([technique])
        self._technique = technique
        self._hooks_placed: list[Any] = []
        self._last_word: weakref.finalize[Any, Any] | None = None

    @property
    def pruners(self) -> list[ScheduledPruner]:
        return self._technique.pruners

    def follow(self, optimizer: Any) -> None:
        import torch

        from featherweight.engine.backends.torch.pruning.listening import Listener

        peers = self._technique.peers

        def begin_step(_: object) -> None:
            peers.notice()
            if torch.is_grad_enabled() and (peers.was_inside or not peers.team):
                self.on_step_begin(0)

        self.follows_optimizer = True
        self._hooks_placed = [
            Listener(begin_step).attach(self._technique.module),
            optimizer.register_step_pre_hook(lambda *_: self._technique.on_before_optimizer_step()),
            optimizer.register_step_post_hook(lambda *_: self._technique.on_after_optimizer_step()),
        ]
        # A plain loop never says that it has ended, and it may have stopped short of the schedule.
        self._last_word = weakref.finalize(optimizer, self._technique.report)

    def on_before_optimizer_step(self) -> list[Any]:
        return [] if self._hooks_placed else super().on_before_optimizer_step()

    def on_after_optimizer_step(self) -> list[Any]:
        return [] if self._hooks_placed else super().on_after_optimizer_step()

    def on_train_end(self) -> None:
        """Also takes the hooks off the model and the optimizer."""
        while self._hooks_placed:
            self._hooks_placed.pop().remove()
        if self._last_word:
            self._last_word.detach()
        super().on_train_end()

    def state_dict(self) -> dict[str, Any]:
        return self._technique.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._technique.load_state_dict(state)


def prepare_pruning(
    model: Any,
    config: Any,
    optimizer: Any = None,
    dataloader: Iterable[Any] | None = None,
    loss_func: Callable[..., Any] | None = None,
    framework: str = "pytorch",
    device: Any = None,
) -> Pruning:
    """With an `optimizer`, its steps drive the pruning. With a `dataloader`, sparse_gpt and retrain_free run at once.

    `loss_func(output, label)` is for retrain_free, if the model returns no loss. The model is moved to `device`.
    """
    if is_module(config):
        model, config = config, model
    if not is_module(model):
        raise checks.expected("model", "a torch.nn.Module", model)
    checks.instance_of(WeightPruningConfig)("config", config)
    checks.one_of("pytorch")("framework", framework)
    if dataloader is not None and not (isinstance(dataloader, Iterable) or hasattr(dataloader, "__getitem__")):
        raise checks.expected("dataloader", "an iterable of batches", dataloader)
    if loss_func is not None and not callable(loss_func):
        raise checks.expected("loss_func", "a function of the output and the label", loss_func)
    import torch

    from featherweight.engine.backends.torch.walking.attachment import without_ranks
    from featherweight.training.pruning import PruningCallbacks

    # Accelerate wraps the optimizer in one that takes no hooks.
    optimizer = getattr(optimizer, "optimizer", optimizer)
    if optimizer is not None and not isinstance(optimizer, torch.optim.Optimizer):
        raise checks.expected("optimizer", "a torch.optim.Optimizer", optimizer)
    given: Any = Model(model).model if device is None else Model(model).model.to(device)
    module = without_ranks(given)
    technique = PruningCallbacks(module, config, dataloader, loss_func, given)
    pruning = Pruning(technique)
    if optimizer is not None or dataloader is not None:
        pruning.on_train_begin()
    if optimizer is not None:
        pruning.follow(optimizer)
    elif dataloader is not None:
        if any(pruner.next for pruner in pruning.pruners):
            technique.log.warn(
                "Only sparse_gpt and retrain_free prune from a dataloader. The other pruners are at 0% until you "
                "train: pass the optimizer, or call the hooks."
            )
        else:
            technique.report()
    return pruning
