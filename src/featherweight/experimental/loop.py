"""The training loop that a config describes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel

from featherweight.conf.schema_training import DISTILLATION_LOSSES
from featherweight.data.dataloaders.splitting import splitter_of
from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.distillation.outputs import main_tensor
from featherweight.engine.backends.torch.distillation.projections import make_optimizer
from featherweight.engine.backends.torch.ranks.likeness import fingerprint
from featherweight.engine.core.errors import InputError
from featherweight.experimental.inputs import limited
from featherweight.experimental.settings import Settings
from featherweight.quantization.batches import calls_from
from featherweight.quantization.crew import ranks_in

if TYPE_CHECKING:
    from featherweight.experimental.component import Component


class Loop:
    """A training function that calls every hook of its component. What can be checked is, before it is called."""

    def __init__(self, component: Component, settings: Settings) -> None:
        self._component, self._settings, self._key = component, settings, component._train_key
        key, train = self._key, settings[self._key] or {}
        if (loader := component.train_dataloader) is None:
            fix = f"Set train_func or train_dataloader in the script, or add {key}.dataloader."
            raise settings.error(key, f"There is nothing to train on. {fix}")
        self._loader = limited(loader, settings, f"{key}.iteration")
        start = train.get("start_epoch", 0)
        self._epochs = range(start, train.get("end_epoch", start + train.get("epoch", 1)))
        if not self._epochs:
            raise settings.error(f"{key}.end_epoch", f"{key}.end_epoch is not trained, so no epoch is. Raise it.")
        if "end_epoch" in train and train.get("epoch", len(self._epochs)) != len(self._epochs):
            settings.log.no_effect(f"{key}.epoch", "end_epoch outranks it")
        self._criterion = component._task_criterion(settings)
        if name := next((x for x in self._criterion if x in DISTILLATION_LOSSES), None):
            raise settings.error(f"{key}.criterion", f"{name} needs a Distillation component. Use CrossEntropyLoss.")
        optimizer_for(settings, key, [torch.zeros(1, requires_grad=True)])
        settings.warn_idle(
            {
                f"{key}.postprocess": "the loop computes no metric",
                f"{key}.hostfile": "torchrun starts the processes",
            }
        )
        if any("from_logits" in arguments for arguments in self._criterion.values()):
            settings.log.no_effect("from_logits", "CrossEntropyLoss always takes logits")

    def __call__(self, model: torch.nn.Module) -> torch.nn.Module:
        hooks, was_training = self._component, model.training
        trained = self._across_ranks(model)
        hooks._begin(self._loader)
        optimizer = hooks._optimizer() or optimizer_for(self._settings, self._key, list(model.parameters()))
        for epoch in self._epochs:
            model.train()
            getattr(splitter_of(self._loader), "set_epoch", lambda epoch: None)(epoch)
            hooks.on_epoch_begin(epoch)
            losses = []
            for batch_id, (call, label) in enumerate(calls_from(self._loader, model, "train_dataloader")):
                hooks.on_step_begin(batch_id)
                optimizer.zero_grad()
                losses.append(self._backward(trained, call.on_device_of(model), label))
                hooks.on_before_optimizer_step()
                optimizer.step()
                hooks.on_after_optimizer_step()
                hooks.on_step_end()
            self._log(epoch, float(torch.stack(losses).mean()))
            hooks.on_epoch_end()
        return model.train(was_training)

    def _across_ranks(self, model: torch.nn.Module) -> torch.nn.Module:
        """A loader that is split among the ranks asks for one model, trained on all of its rows."""
        is_wrapped = any(isinstance(module, DistributedDataParallel) for module in model.modules())
        if is_wrapped or splitter_of(self._loader) is None:
            return model
        if ranks_in("training", partial(fingerprint, model, with_values=False)) is None:
            return model
        return DistributedDataParallel(model, find_unused_parameters=True)

    def _backward(self, model: torch.nn.Module, call: Call, label: Any) -> torch.Tensor:
        output = call(model)
        inputs = call.kwargs or (call.args[0] if len(call.args) == 1 and torch.is_tensor(call.args[0]) else call.args)
        loss = self._component.on_after_compute_loss(inputs, output, task_loss(self._criterion, output, label))
        if loss is None:
            raise InputError("Training needs labels, or a model that returns its loss. Yield (input, label).")
        loss.backward()
        return loss.detach()

    def _log(self, epoch: int, loss: float) -> None:
        if np.isfinite(loss):
            self._settings.log.note(f"Epoch {epoch} had a mean loss of {loss:.4g}.")
        else:
            self._settings.log.warn(f"Epoch {epoch} had a loss of {loss}. Lower learning_rate, or scale the inputs.")


def optimizer_for(settings: Settings, key: str, parameters: list[torch.Tensor]) -> torch.optim.Optimizer:
    with settings.blaming(f"{key}.optimizer"):
        return make_optimizer(settings[f"{key}.optimizer"], parameters)


def task_loss(criterion: Mapping[str, Mapping[str, Any]], output: Any, label: Any) -> torch.Tensor | None:
    """The loss that the model returned, or else the criterion's on the labels, or else None."""
    own = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    if own is not None or label is None:
        return None if own is None else own.mean()
    ((name, arguments),) = criterion.items()
    scores = main_tensor(output, "the model")
    target = torch.as_tensor(label, device=scores.device)
    if name == "MSELoss":
        target = target.to(scores).reshape(scores.shape) if target.numel() == scores.numel() else target
    elif target.shape == (len(scores), 1) and scores.dim() == 2:
        target = target.flatten().long()
    elif target.shape != scores.shape:
        target = target.long()
    try:
        if name == "MSELoss" and target.shape != scores.shape:  # torch would broadcast them
            raise ValueError("their sizes differ")
        return getattr(torch.nn, name)(reduction=arguments.get("reduction", "mean"))(scores, target).mean()
    except (RuntimeError, ValueError, IndexError) as error:
        shapes = f"an output of {list(scores.shape)} and labels of {list(target.shape)}"
        raise InputError(f"{name} cannot compare {shapes}: {error}. Check the labels, or set a train_func.") from error
