"""Compression inside `transformers.Trainer`."""

# ruff: noqa: E402 (the extra is checked for before it is imported)

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any, Self

from featherweight.engine.core.extras import require

require("The Trainer callback", ["torch", "transformers", "accelerate"], "hf")

import torch
from accelerate.utils import extract_model_from_parallel
from transformers import Trainer, TrainerCallback
from transformers.trainer_utils import get_last_checkpoint

from featherweight.config import checks
from featherweight.config.checks import ArgumentError
from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.samples import kept
from featherweight.engine.core.errors import OrderError
from featherweight.training.trainers.callback import Compression
from featherweight.training.trainers.state_file import read_state, write_state

__all__ = ["CompressionCallback"]

STATE_FILE = "compression_state.safetensors"


class CompressionCallback(Compression, TrainerCallback):
    """`CompressionCallback(confs).attach(trainer)`, where `confs` is as for `prepare_compression`."""

    def __init__(self, confs: Any) -> None:
        super().__init__(confs)
        self._trainer: Any = None
        self._resumed: Mapping[str, Any] | None = None
        self._batch: dict[str, Any] | None = None
        self._uses_items: bool | None = None
        self._passes_items = True

    def attach(self, trainer: Trainer) -> Self:
        """A trainer tells its callbacks neither the loss nor a checkpoint's folder, so this wraps three methods."""
        checks.instance_of(Trainer)("trainer", trainer)
        callbacks = trainer.callback_handler.callbacks
        if self._trainer is trainer:
            return self
        if self._trainer or any(isinstance(x, CompressionCallback) and x is not self for x in callbacks):
            raise ArgumentError("Each trainer takes one CompressionCallback of its own, with all configs in a list.")
        if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled or trainer.args.fsdp:
            raise ArgumentError("Compression needs whole weights, which FSDP and DeepSpeed shard. Train with DDP.")
        if self not in callbacks:
            trainer.add_callback(self)
        for name, wrapper in ("train", self._train), ("compute_loss", self._loss), ("save_model", self._save):
            method = getattr(trainer, name)
            setattr(trainer, name, update_wrapper(partial(wrapper, method), method))
        self._trainer = trainer
        return self

    def load(self, model: torch.nn.Module, checkpoint: str | os.PathLike[str]) -> Self:
        """For the result of an earlier run. `model` has that folder's weights, as from `from_pretrained`."""
        self._adopt(model, self._read(checkpoint))
        return self

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._trainer is None:
            raise OrderError("Call callback.attach(trainer) before trainer.train(), for the loss and the checkpoints.")
        self._move_teacher(args.device)
        self._prepare(extract_model_from_parallel(self._trainer.model, keep_torch_compile=False), self._resumed)

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.manager.callbacks.on_epoch_begin(int(state.epoch or 0))

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not self.is_settled:  # a denser model would win load_best_model_at_end, and set off early stopping
            state.best_metric = state.best_global_step = state.best_model_checkpoint = None
        self.manager.callbacks.on_step_begin(state.global_step)

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.manager.callbacks.on_before_optimizer_step()

    def on_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.manager.callbacks.on_after_optimizer_step()
        self.manager.callbacks.on_step_end()

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.manager.callbacks.on_epoch_end()

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        best = state.best_model_checkpoint
        if args.load_best_model_at_end and best and Path(best).is_dir():  # its weights are in, but not its ranges
            self.manager.load_state_dict(self._read(best)["manager"])
        self.manager.callbacks.on_train_end()

    def _train(self, train: Callable[..., Any], resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        folder, output = resume_from_checkpoint, self._trainer.args.output_dir
        if folder is True:
            folder = get_last_checkpoint(output) if Path(output).is_dir() else None
        # The trainer has its own words for a checkpoint that is not there.
        self._resumed = self._read(folder) if folder and Path(folder).is_dir() else None
        try:
            return train(resume_from_checkpoint, *args, **kwargs)
        finally:
            self._resumed = None

    def _loss(
        self,
        compute: Callable[..., Any],
        model: Any,
        inputs: Any,
        return_outputs: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """Evaluation reports the model's own loss."""
        trainer = self._trainer
        if not (trainer.is_in_train and model.training and torch.is_grad_enabled()):
            return compute(model, inputs, return_outputs, *args, **kwargs)
        features = self._without_labels(inputs)
        if self._batch is None:
            self._batch = kept(Call.of(features)).kwargs
        if "distillation" not in self.configs:
            return compute(model, inputs, return_outputs, *args, **kwargs)
        items: Any = kwargs.get("num_items_in_batch")
        if is_probe := self._uses_items is None and torch.is_tensor(items):
            items = kwargs["num_items_in_batch"] = items.float().requires_grad_()
        with model.register_forward_pre_hook(self._see_items, with_kwargs=True) if is_probe else nullcontext():
            found = compute(model, inputs, True, *args, **kwargs)
        if not isinstance(found, tuple):
            raise ArgumentError("Distillation needs compute_loss to return (loss, outputs) if return_outputs is true.")
        loss, outputs = found
        if is_probe:
            (gradient,) = torch.autograd.grad(loss.sum(), items, retain_graph=True, allow_unused=True)
            self._uses_items = gradient is not None
        scale = self._loss_scale(items)
        with trainer.accelerator.autocast():
            loss = scale * self.manager.callbacks.on_after_compute_loss(features, outputs, loss / scale)
        return (loss, outputs) if return_outputs else loss

    def _see_items(self, model: Any, args: Any, kwargs: Mapping[str, Any]) -> None:
        self._passes_items = "num_items_in_batch" in kwargs

    def _loss_scale(self, items: Any) -> float:
        """The trainer's loss over the batch's mean, since distillation's weights are meant for means.

        It gives models the number of items in a whole step to divide by. Some take that argument and ignore it.
        """
        trainer = self._trainer
        if (is_share := getattr(trainer, "loss_is_scaled_for_ga", None)) is None:
            is_share = trainer.compute_loss_func
        if is_share or (items is not None and self._uses_items):
            return 1 / trainer.current_gradient_accumulation_steps
        # Trainer.compute_loss multiplies by the number of ranks. An override that passes on no items does not.
        is_own = self._passes_items or trainer.compute_loss_func
        spans_ranks = is_own and items is not None and trainer.args.average_tokens_across_devices
        return trainer.accelerator.num_processes if spans_ranks else 1

    def _without_labels(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        trainer = self._trainer
        labels = {"labels", "shift_labels", *trainer.label_names}
        features = {name: x for name, x in inputs.items() if name not in labels}
        if getattr(getattr(trainer.model, "config", None), "is_encoder_decoder", False) and "labels" in inputs:
            if shift := getattr(trainer.model, "prepare_decoder_input_ids_from_labels", None):
                features.setdefault("decoder_input_ids", shift(labels=inputs["labels"]))
            elif "decoder_input_ids" not in features:  # the model makes them from the labels itself
                features["labels"] = inputs["labels"]
        return features

    def _save(self, save: Callable[..., Any], output_dir: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Before the trainer's files, so that a kill leaves no checkpoint that is complete but for ours."""
        if self._manager:
            state = self._state()
            if self._trainer.args.should_save:
                write_state(Path(output_dir or self._trainer.args.output_dir, STATE_FILE), state)
        return save(output_dir, *args, **kwargs)

    def _read(self, folder: str | os.PathLike[str]) -> Mapping[str, Any]:
        if not Path(folder).is_dir():
            raise ArgumentError(f"Expected the folder of a checkpoint at {folder}, found none.")
        path = Path(folder, STATE_FILE)
        return self._checked(read_state(path) if path.exists() else None, f"The checkpoint {folder}")

    def _own_example(self) -> Any:
        return self._batch
