"""Pruning by epoch, as a technique of the lifecycle."""

from __future__ import annotations

from collections.abc import Sequence

from featherweight.engine.backends.torch.pruning.by_epoch import EpochPruner
from featherweight.engine.backends.torch.pruning.joint import JointPruning
from featherweight.quantization.log import Log
from featherweight.training.pruners import log_sparsity


class EpochPruning:
    def __init__(self, pruners: Sequence[EpochPruner], log: Log) -> None:
        self.pruners, self.log = pruners, log
        self.peers = JointPruning(pruners[0].pruner.root, pruners)

    def detach(self) -> None:
        self.peers.detach()

    def on_train_begin(self) -> None:
        self.peers.check()
        self.peers.meet()
        for pruner in self.pruners:
            pruner.begin_training()

    def on_epoch_begin(self, epoch: int) -> None:
        for pruner in self.pruners:
            pruner.begin_epoch(epoch)

    def on_step_begin(self) -> None:
        self.peers.watch()
        for pruner in self.pruners:
            pruner.pruner.masking.hold()

    on_step_end = on_step_begin  # a loop by epoch may call only one of the two

    def on_before_optimizer_step(self) -> None:
        if self.peers.accumulates:
            return
        self.peers.meet()
        for pruner in self.pruners:
            pruner.before_optimizer()

    def on_after_optimizer_step(self) -> None:
        if self.peers.accumulates:
            return
        self.peers.meet()
        self.peers.step()
        for pruner in self.pruners:
            pruner.after_optimizer()

    def on_epoch_end(self) -> None:
        for pruner in self.pruners:
            pruner.end_epoch()

    def on_train_end(self) -> None:
        self.peers.end()
        for index, pruner in enumerate(self.pruners):
            pruner.finish()
            log_sparsity("Pruning" if len(self.pruners) == 1 else f"Pruner {index}", pruner, self.log)
            if pruner.lasso and not pruner.has_regularized:
                self.log.no_effect("group_lasso", "the loop never called on_before_optimizer_step in its epochs")
