"""Chooses among the epochs of a run by their scores."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.metric.forms import as_array, is_tensor

if TYPE_CHECKING:
    from featherweight.engine.backends.torch.ranks.peers import Peers


class BestEpoch:
    """Keeps the weights of the epoch with the best score. Of equal ones, it keeps the later."""

    def __init__(
        self, module: Any, evaluate: Callable[[], Any], is_higher: bool, frequency: int | None, peers: Peers
    ) -> None:
        self._peers, self._team = peers, peers.team
        self.module, self._evaluate, self._sign, self._frequency = module, evaluate, 1 if is_higher else -1, frequency
        self._epochs, self._is_scored = 0, False
        self._rank, self._score, self._weights = -np.inf, None, None

    def on_step_begin(self) -> None:
        self._is_scored = False

    def on_step_end(self) -> None:
        self._team = self._peers.team

    def on_epoch_end(self) -> None:
        self._team = self._peers.team
        self._epochs, self._is_scored = self._epochs + 1, False
        if self._epochs % (self._frequency or 1) == 0:
            self._consider()

    def restore(self) -> Any:
        """Returns the score of the weights that the module is left with."""
        if not self._is_scored:
            self._consider()
        if self._weights is not None:
            self.module.load_state_dict(self._weights)
        return self._score

    def _consider(self) -> None:
        from featherweight.engine.backends.torch.modes import modes_kept
        from featherweight.engine.backends.torch.ranks.likeness import shared_buffers

        if self._team:
            self._team.broadcast(shared_buffers(self.module))
        with modes_kept(self.module):  # evaluators call eval(), and the loop goes on
            score = self._evaluate()
        if self._team:  # a function may score only its rank's rows, or only on the first rank
            score = self._team.from_first(as_array(score) if is_tensor(score) else score)
        values = np.ravel([] if score is None else as_array(score))
        if not values.size or values.dtype.kind not in "fiub":
            raise InputError(f"Expected the evaluator to return a number, found {score!r:.80}.")
        self._is_scored = True
        if (rank := self._sign * float(values[0])) >= self._rank:
            self._rank, self._score, self._weights = rank, score, copy.deepcopy(self.module.state_dict())
        elif self._weights is None:
            self._score = score
