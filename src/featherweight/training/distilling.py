"""Distillation of a PyTorch module, as a technique of the lifecycle."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from featherweight.config.checks import ArgumentError
from featherweight.config.distillation import (
    DistillationConfig,
    KnowledgeDistillationLossConfig,
    SelfKnowledgeDistillationLossConfig,
)
from featherweight.engine.backends.torch.arrays import device_of
from featherweight.engine.backends.torch.distillation.cache import DEFAULT_LIMIT
from featherweight.engine.backends.torch.distillation.objectives import Layers, Logits, Objective, OwnOutputs
from featherweight.engine.backends.torch.distillation.projections import Projections
from featherweight.engine.backends.torch.distillation.teacher import Teacher
from featherweight.engine.backends.torch.ranks.peers import Peers
from featherweight.engine.backends.torch.ranks.sharding import require_whole
from featherweight.engine.backends.torch.walking.attachment import without_ranks
from featherweight.engine.core.errors import require_version
from featherweight.model.torch_model import PyTorchModel
from featherweight.quantization.log import Log

STATE_VERSION = 1


class DistillationCallbacks:
    def __init__(self, module: torch.nn.Module, conf: DistillationConfig) -> None:
        conf.recheck()
        self.conf, self.log = conf, Log()
        self._projections = Projections(conf.optimizer)
        self._teacher: Teacher | None = None
        self._student = _native(module)
        self._objective, self._own_weight = self._build(self._student)
        self.peers = Peers(self._student, None)
        self.restart()
        self.on_train_begin()  # a loop with no other hook than the loss's runs the model before the lifecycle begins

    def restart(self) -> None:
        """Forgets all training. The hooks stay off the models until `on_train_begin`."""
        self.detach()
        self.peers.restart()
        self._projections.clear()
        self._has_distilled = self._is_driven = self._has_ended = False

    def detach(self) -> None:
        self.peers.detach()
        for capture in self._objective.captures:
            capture.detach()

    def on_train_begin(self) -> None:
        self.peers.watch()
        for capture in self._objective.captures:
            capture.attach()

    def on_step_begin(self) -> None:
        self.peers.watch()
        self._is_driven = True
        for capture in self._objective.captures:
            capture.clear()

    def on_after_compute_loss(
        self, input: Any, student_output: Any, student_loss: Any, teacher_output: Any = None
    ) -> Any:
        if self._has_ended:
            return student_loss
        if self._own_weight and student_loss is None:
            raise ArgumentError("Expected student_loss to be the loss on the labels, found None. Or give it no weight.")
        peers, was_needed = self.peers, self._projections.is_needed
        if not self._is_driven and not peers.team:  # without step hooks, each backward pass counts as a step
            self._step()
        loss = self._objective.loss(input, student_output, student_loss, teacher_output)
        if self._projections.is_needed and not was_needed:
            require_whole(self._student, "Distillation between layers of different sizes")
        if not self._is_driven and peers.team and peers.was_inside and not peers.accumulates and loss.requires_grad:
            loss.register_hook(lambda _: peers.after_backward(self._step_undriven))
        self._has_distilled = True
        return self._own_weight * student_loss + loss if self._own_weight else loss

    def on_after_optimizer_step(self) -> None:
        self._is_driven = True
        if not self.peers.accumulates:
            self._step()

    def on_train_end(self) -> None:
        self.peers.end()
        self.detach()
        self._has_ended = True
        if self._teacher and self._teacher.cache:
            self._teacher.cache.clear()
        if not self._has_distilled:
            self.log.warn(
                "Nothing was distilled: the loop never called on_after_compute_loss. Before the backward pass, add "
                "loss = callbacks.on_after_compute_loss(inputs, output, loss)."
            )

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values. The teacher and its cache are no part of it."""
        return {
            "version": STATE_VERSION,
            "has_distilled": self._has_distilled,
            "is_driven": self._is_driven,
            "projections": self._projections.state(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if isinstance(state, Mapping):
            require_version("The checkpoint's distillation state", state.get("version", STATE_VERSION), STATE_VERSION)
        if not isinstance(state, Mapping) or not {"has_distilled", "is_driven", "projections"} <= state.keys():
            raise ArgumentError("The checkpoint holds no distillation state. Was it saved with a DistillationConfig?")
        self._projections.restore(state["projections"])
        self._has_distilled, self._is_driven = state["has_distilled"], state["is_driven"]

    def __repr__(self) -> str:
        return "Distillation Callbacks"

    def _step(self) -> None:
        team = self.peers.step()
        if isinstance(self._objective, Layers):
            self._projections.step(team, device_of(self._student))

    def _step_undriven(self) -> None:
        """At the end of a backward pass, since one rank may go on alone to compute a validation loss."""
        if not self._is_driven:
            self._step()

    def _build(self, student: torch.nn.Module) -> tuple[Objective, float]:
        """The objective, and the weight of the loop's own loss beside it."""
        conf, criterion = self.conf, self.conf.criterion
        if not isinstance(criterion, KnowledgeDistillationLossConfig) and not criterion.layer_mappings:
            raise ArgumentError(f"{type(criterion).__name__} has nothing to compare. Give it layer_mappings.")
        if isinstance(criterion, SelfKnowledgeDistillationLossConfig):
            if conf.teacher_model is not None and _native(conf.teacher_model) is not student:
                self.log.no_effect("teacher_model", "in self-distillation the student teaches itself")
            if conf.cache_teacher:
                self.log.no_effect("cache_teacher", "self-distillation runs no teacher")
            return OwnOutputs(criterion.terms(), criterion.temperature), float(criterion.add_origin_loss)
        if conf.teacher_model is None:
            raise ArgumentError(
                "Distillation has no teacher. Pass DistillationConfig(teacher_model=...), "
                "or use SelfKnowledgeDistillationLossConfig, which needs none."
            )
        limit = DEFAULT_LIMIT if conf.cache_teacher is True else conf.cache_teacher
        if limit and isinstance(conf.teacher_model, torch.nn.Module):  # each rank would skip other passes of it
            require_whole(conf.teacher_model, "cache_teacher")
        teacher = self._teacher = Teacher(_native(conf.teacher_model), student, limit)
        if isinstance(criterion, KnowledgeDistillationLossConfig):
            own_weight, weight = criterion.loss_weights
            logits = Logits(teacher, criterion.loss_types[1], weight, criterion.temperature, criterion.class_axis)
            return logits, own_weight
        return Layers(student, teacher, criterion.terms(), self._projections), float(criterion.add_origin_loss)


def _native(model: Any) -> Any:
    return without_ranks(model.model if isinstance(model, PyTorchModel) else model)
