"""Drives a pruner through the epochs of training."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from featherweight.engine.backends.torch.pruning.blocks import Tiles
from featherweight.engine.backends.torch.pruning.pruner import Pruner
from featherweight.engine.backends.torch.pruning.scheduled import Driver
from featherweight.engine.core.masks import TOLERANCE

_ROUNDOFF = 1e-9


@dataclass(frozen=True)
class EpochSchedule:
    """Equal rises from `initial`, in the epochs from `start` to `end`, which is the last of them."""

    initial: float
    target: float
    start: int
    end: int
    frequency: float = 1

    @property
    def epochs(self) -> int:
        return self.end - self.start + 1

    def at(self, epoch: int) -> float:
        if epoch < self.start:
            return 0.0
        done = math.floor((min(epoch, self.end) - self.start + 1) / self.frequency + _ROUNDOFF) * self.frequency
        return self.initial + (self.target - self.initial) * done / self.epochs


class EpochPruner(Driver):
    """Without a schedule it keeps the zeros that the weights have. `lasso` weighs the blocks' norms in the loss."""

    def __init__(
        self, pruner: Pruner, schedule: EpochSchedule | None, config: Mapping[str, Any], lasso: float = 0.0
    ) -> None:
        self.pruner, self.schedule, self.config, self.lasso = pruner, schedule, config, lasso
        self.epoch: int | None = None
        self._asked = 0.0
        self._has_scored = self.has_regularized = False

    def begin_training(self) -> None:
        if self.schedule is None:
            self.pruner.lock()

    def begin_epoch(self, epoch: int) -> None:
        self.end_epoch()
        self.epoch = epoch
        # Scores by gradient have nothing to go on before the first step, so that update waits for the epoch's end.
        if self.pruner.criterion.state or not self.pruner.criterion.reads_gradients:
            self.end_epoch()

    def end_epoch(self) -> None:
        """Makes this epoch's update, if it is still to be made."""
        if self.schedule and self.epoch is not None and (due := self.schedule.at(self.epoch)) > self._asked:
            self.pruner.prune_to(due)
            self._asked = due

    def before_optimizer(self) -> None:
        self._score()
        if self.lasso and self.schedule and self.schedule.start <= (self.epoch or 0) <= self.schedule.end:
            for blocks in self.pruner.sets:
                assert isinstance(blocks, Tiles)
                blocks.add_norm_gradients(self.lasso)
            self.has_regularized = True

    def after_optimizer(self) -> None:
        self.pruner.masking.hold()
        self._score()  # for a loop that leaves out the hook before this one
        self._has_scored = False

    def finish(self) -> None:
        self.end_epoch()
        self.pruner.masking.zero()

    def shortfall(self, target: float) -> str | None:
        """Why the masks are empty, or not at that target."""
        schedule = self.schedule
        if not self.pruner.sets:
            return "it has no weight to prune"
        if schedule is None:
            return None if self.sparsity else "pattern_lock found no zeros to keep. Load the pruned weights first"
        if abs(self.sparsity - target) <= TOLERANCE:
            return None
        if self.epoch is None:
            return "no epoch was seen. Call on_epoch_begin(epoch) in the loop"
        if self._asked < schedule.at(schedule.end):
            return (
                f"the last epoch was number {self.epoch}, and the pruner's end_epoch, which counts as one of its "
                f"epochs, is {schedule.end}. Train for longer, or lower it"
            )
        if self._asked < target - TOLERANCE:
            return f"update_frequency={schedule.frequency:g} does not divide its {schedule.epochs} epochs"
        return "whole blocks come no nearer. Choose a finer pattern"

    def _score(self) -> None:
        if self.schedule and self._asked < self.schedule.target and not self._has_scored:
            self._has_scored = self.pruner.see_gradients()
