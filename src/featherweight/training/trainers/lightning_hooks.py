"""The hooks of the Lightning callback. Lightning comes as two packages, so this imports neither."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import torch

from featherweight.config import checks
from featherweight.config.checks import ArgumentError
from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.samples import kept
from featherweight.training.trainers.callback import Compression
from featherweight.training.trainers.lightning_state import forget_scores, random_states, restore_random_state

KEY = "featherweight"
_NAME_THE_CHILD = "Name the child that it calls, as CompressionCallback(confs, module='net')"
_SHARDING = {"FSDPStrategy", "DeepSpeedStrategy", "ModelParallelStrategy"}


class LightningHooks(Compression):
    def __init__(self, confs: Any, *, module: str = "") -> None:
        """`confs` is as for `prepare_compression`. `module` names the child to compress, if not the whole."""
        super().__init__(confs)
        self._path = checks.instance_of(str)("module", module)
        self._call = f"self.{module}(...)" if module else "self(...)"
        self._resumed: Mapping[str, Any] | None = None
        self._inputs: Any = None
        self._is_in_step = self._has_stepped = self._has_distilled = False

    def distill(self, inputs: Any, output: Any, loss: Any, teacher_output: Any = None) -> Any:
        """The loss to train on, for a `training_step` that optimizes by hand or calls the model more than once."""
        self._has_distilled = True
        return self.manager.callbacks.on_after_compute_loss(inputs, output, loss, teacher_output)

    def load(self, pl_module: torch.nn.Module, checkpoint: str | os.PathLike[str]) -> Self:
        """For the result of an earlier run. `pl_module` has that file's weights, as from `load_from_checkpoint`."""
        saved = torch.load(checkpoint, "cpu", weights_only=True)
        self._adopt(self._target(pl_module), self._checked(saved.get(KEY), f"The checkpoint {checkpoint}"))
        return self

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if _SHARDING & {kind.__name__ for kind in type(trainer.strategy).__mro__}:
            raise ArgumentError("Compression needs whole weights, which this strategy shards. Use strategy='ddp'.")
        self._resumed = None

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        state, self._resumed = self._resumed, None
        if state is None and trainer.global_step and self._manager:  # another fit on one trainer goes on counting
            state = self._state()
        self._move_teacher(trainer.strategy.root_device)
        self._prepare(self._target(pl_module), state)
        self._is_in_step = self._has_stepped = False
        vars(trainer.strategy).pop("training_step", None)  # left by a run that raised
        trainer.strategy.training_step = partial(self._training_step, trainer, trainer.strategy.training_step)

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self.manager.callbacks.on_epoch_begin(trainer.current_epoch)

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if not self._is_in_step:
            if not self.is_settled:
                forget_scores(trainer)
            self.manager.callbacks.on_step_begin(batch_idx)
            self._is_in_step = True

    def on_before_optimizer_step(self, trainer: Any, pl_module: Any, optimizer: Any) -> None:
        if not self._has_stepped:  # several optimizers, or the trials of LBFGS, make one step
            self.manager.callbacks.on_before_optimizer_step()
            self._has_stepped = True

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self._has_stepped:
            self.manager.callbacks.on_after_optimizer_step()
            self.manager.callbacks.on_step_end()
            self._is_in_step = self._has_stepped = False

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self.manager.callbacks.on_epoch_end()

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self.manager.callbacks.on_train_end()

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        vars(trainer.strategy).pop("training_step", None)
        self.manager.callbacks.on_train_end()  # a run that was resumed at its end never trains

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if self._manager:
            checkpoint[KEY] = self._state() | {"random": random_states(trainer)}

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if KEY not in checkpoint and not checkpoint["global_step"]:  # as Lightning's tuner saves before training
            return
        state = self._checked(checkpoint.get(KEY), f"The checkpoint {trainer.ckpt_path or ''}".strip())
        if trainer.state.fn == "fit":
            self._resumed = state
            restore_random_state(trainer, state["random"])
        else:
            self._adopt(self._target(pl_module), state)

    def _training_step(self, trainer: Any, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A callback cannot change the loss, so this stands in for the strategy's method and watches the model."""
        distills, pl_module, module = "distillation" in self.configs, trainer.lightning_module, self.manager.model.model
        if self._inputs is not None and not distills:
            return step(*args, **kwargs)
        calls: list[tuple[Any, Any]] = []
        self._has_distilled = False

        def record(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> None:
            # A tuple or a dict, which is what a teacher and an export take.
            calls.append((Call(args, kwargs).by_name(module) if kwargs else args, output))

        with module.register_forward_hook(record, with_kwargs=True):
            result = step(*args, **kwargs)
        if module is pl_module and trainer.strategy.model is not pl_module:
            calls.pop()  # DDP runs training_step as a call of the module
        if calls and self._inputs is None:
            call = kept(Call.of(calls[0][0]))
            self._inputs = {name: x for name, x in call.kwargs.items() if name != "labels"} or call.args
        if not calls and result is not None and self._pruning_needs_calls():
            raise ArgumentError(
                f"This pruning must see a call of {self._call}, and training_step made none. {_NAME_THE_CHILD}."
            )
        if not distills or self._has_distilled or (result is None and pl_module.automatic_optimization):
            return result
        if len(calls) != 1 or not pl_module.automatic_optimization:
            cause = f"called it {len(calls)} times" if pl_module.automatic_optimization else "optimizes by hand"
            raise ArgumentError(
                f"Distillation needs one call of {self._call} and a returned loss, and training_step {cause}. "
                f"{_NAME_THE_CHILD}, or write loss = callback.distill(inputs, output, loss) in training_step."
            )
        with trainer.precision_plugin.train_step_context():
            if isinstance(result, Mapping):
                return {**result, "loss": self.distill(*calls[0], result.get("loss"))}
            return self.distill(*calls[0], result)

    def _pruning_needs_calls(self) -> bool:
        pruning = self.manager.techniques.get("pruning")
        return pruning is not None and any(pruner.needs_calls for pruner in pruning.pruners)

    def _target(self, pl_module: torch.nn.Module) -> torch.nn.Module:
        try:
            return pl_module.get_submodule(self._path)
        except AttributeError:
            children = ", ".join(repr(name) for name, _ in pl_module.named_children())
            raise checks.expected("module", f"the name of a child, such as {children}", self._path) from None

    def _own_example(self) -> Any:
        return getattr(self.manager.model.model, "example_input_array", None) if self._inputs is None else self._inputs
