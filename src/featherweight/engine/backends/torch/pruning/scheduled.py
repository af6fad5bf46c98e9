"""Drives a pruner through the steps of training."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import nn

from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.pruning.pruner import Pruner
from featherweight.engine.backends.torch.ranks.team import Team
from featherweight.engine.core.masks import TOLERANCE
from featherweight.engine.core.sparsity_schedule import Schedule, Update


class Driver:
    """What users see of a pruner, whichever schedule drives it."""

    pruner: Pruner
    config: Mapping[str, Any]

    @property
    def masks(self) -> dict[str, torch.Tensor]:
        """True where a weight is kept. A layer's weight goes by the layer's name, other parameters by their own."""
        return self.pruner.masking.masks

    @property
    def modules(self) -> dict[str, nn.Module]:
        return {name: weight.module for name, weight in self.pruner.masking.weights.items()}

    @property
    def sparsity(self) -> float:
        return self.pruner.sparsity

    def meet(self, team: Team) -> None:
        """Takes the first rank's masks and weights, since each may have pruned before it knew of the others."""
        state = team.from_first(None if team.rank else self.pruner.state())
        if team.rank:
            self.pruner.restore(state)
        if not all(mask.all() for mask in state["masks"].values()):
            team.broadcast(self.pruner.masking.parameters)


class ScheduledPruner(Driver):
    """Without a schedule it keeps the zeros that the weights have when training begins."""

    def __init__(self, pruner: Pruner, schedule: Schedule | None, config: Mapping[str, Any]) -> None:
        self.pruner, self.schedule, self.config = pruner, schedule, config
        self.restart()

    def restart(self) -> None:
        self.pruner.reset()
        self.step = 0
        self.next = self.schedule.next_update(0) if self.schedule else Update(0, 0)
        self._has_scored = self._was_called = False
        self._frozen: list[tuple[torch.Tensor, torch.Tensor]] = []

    @property
    def needs_calls(self) -> bool:
        """Now or later."""
        return self.pruner.needs_groups or (self.pruner.criterion.reads_calls and self.next is not None)

    @property
    def is_watching(self) -> bool:
        """Whether what this step shows can still count at the next update."""
        return self.next is not None and self.next.step - self.step <= self.pruner.criterion.horizon

    def see_calls(self, calls: Iterable[Call]) -> None:
        self.pruner.see_calls(calls)
        self._was_called = True

    def begin_step(self) -> None:
        self.catch_up()
        self._freeze()

    def catch_up(self) -> None:
        """Makes the updates that are due. One that needs to see the model called waits until it has."""
        pruner = self.pruner
        while self.next and self.next.step <= self.step and not self._is_waiting:
            if self.schedule is None:
                pruner.lock()
            else:
                pruner.prune_to(self.next.sparsity, self.next.parts_left)
            self._move_on(self.schedule.next_update(self.next.step + 1) if self.schedule else None)

    def prune_at_once(self) -> None:
        assert self.schedule
        self.pruner.prune_to(self.schedule.last.sparsity)
        self._move_on(None)

    def before_optimizer(self) -> None:
        self._freeze()
        if self.is_watching and not self._has_scored:
            self._has_scored = self.pruner.see_gradients()

    def score_only(self) -> None:
        """For a batch that is not known to be a step."""
        self.before_optimizer()
        self._has_scored = False

    @torch.no_grad()
    def after_optimizer(self) -> None:
        for parameter, value in self._frozen:
            parameter.copy_(value)
        if self.next:
            self.pruner.regularize()
        self.pruner.masking.hold()
        # For a loop that leaves out the hooks before this one.
        self.before_optimizer()
        self.catch_up()
        self.step, self._has_scored = self.step + 1, False

    def finish(self) -> None:
        # A run of end_step steps stops just before the step of its last update.
        if self.schedule is None or self.step >= self.schedule.last.step:
            self.catch_up()
        self.pruner.masking.zero()

    def shortfall(self, target: float) -> str | None:
        """Why the masks are empty, or not at that target."""
        pruner, reached = self.pruner, self.sparsity
        if self.next and self._is_waiting:
            return "the model was never called. Call it as model(...), or pass example_inputs or a dataloader"
        if not pruner.sets:
            found = "attention heads" if pruner.policy.pattern.heads else "channels that can be removed together"
            return f"its layers have no {found}" if pruner.spans_layers else "it has no layer to prune"
        if self.schedule is None:
            return None if reached else "pattern_lock found no zeros to keep. Load the pruned weights first"
        if self.next and target and not self.step:
            return (
                "no training step was seen. Call on_step_begin, on_before_optimizer_step and on_step_end in the loop, "
                "or give prepare_pruning the optimizer that trains the model"
            )
        if self.next and target:
            return (
                f"training took {self.step} steps, and the schedule ends at step {self.schedule.last.step}. "
                "Train for longer, or lower start_step and end_step"
            )
        if reached and abs(reached - target) <= TOLERANCE:
            return None
        if pruner.reach < target - TOLERANCE:
            return f"max_sparsity_ratio_per_op and the pattern allow {pruner.reach:.1%} at most"
        return "whole blocks come no nearer. Choose a finer pattern" if target else "target_sparsity is 0"

    def state(self) -> dict[str, Any]:
        return {"step": self.step, "next": self.next and self.next.step, **self.pruner.state()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.restart()
        self.pruner.restore(state)
        self.step = state["step"]
        if state["next"] is None:
            self.next = None
        elif self.schedule:
            self.next = self.schedule.next_update(min(state["next"], self.schedule.last.step))

    def meet(self, team: Team) -> None:
        """The first rank may be the only one that has loaded a checkpoint."""
        self.step, self.next = team.from_first((self.step, self.next))
        self._frozen = self._frozen if self.next else []
        super().meet(team)

    @property
    def _is_waiting(self) -> bool:
        criterion = self.pruner.criterion
        is_unfed = criterion.reads_calls and not criterion.state and not self._was_called
        return self.pruner.needs_groups or is_unfed

    def _freeze(self) -> None:
        """By a copy to go back to, since the scores need these weights' gradients."""
        if self.pruner.criterion.freezes_weights and self.next and not self._frozen:
            parameters = (x for weight in self.pruner.masking.weights.values() for x in weight.parameters)
            self._frozen = [(x, x.detach().clone()) for x in parameters]

    def _move_on(self, update: Update | None) -> None:
        self.next, self._frozen = update, []
        if update is None:
            self.pruner.criterion.state = {}
