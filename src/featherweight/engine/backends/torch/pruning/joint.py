"""Keeps some pruners the same on every rank."""

from __future__ import annotations

from collections.abc import Sequence

from torch import nn

from featherweight.engine.backends.torch.pruning.scheduled import Driver
from featherweight.engine.backends.torch.ranks.peers import Peers


class JointPruning(Peers):
    """The wrapper averages the gradients, so scores need no collective. A mask update has one."""

    def __init__(self, root: nn.Module, drivers: Sequence[Driver], wrapper: nn.Module | None = None) -> None:
        super().__init__(root, "Pruning", wrapper)
        self._drivers, self._has_met = drivers, False
        for driver in drivers:
            driver.pruner.peers = self

    def meet(self) -> None:
        """From any hook that every rank calls. Only the first call that knows of the others does anything."""
        self.watch()
        if self.team and not self._has_met:
            self._has_met = True
            for driver in self._drivers:
                driver.meet(self.team)

    def restart(self) -> None:
        super().restart()
        self._has_met = False
