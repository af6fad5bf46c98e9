"""Adds up a vector over the ranks at every step, whose layout any of them may need to extend."""

from __future__ import annotations

from collections.abc import Callable

import torch

from featherweight.engine.backends.torch.ranks.team import Team


class Pool:
    """One collective in a step without news. Beside one on a GPU, a single number goes between the hosts."""

    def __init__(self) -> None:
        self._size: int | None = None
        self._is_on_host = True

    def sum(
        self, team: Team, pack: Callable[[], torch.Tensor], agree: Callable[[Team], None], *, has_news: bool
    ) -> torch.Tensor:
        """If any rank has news, as at the first step, all call `agree`, after which they must `pack` alike."""
        if self._size is None:
            agree(team)
        elif self._is_on_host:
            vector = torch.zeros(self._size, device="cpu") if has_news else pack()
            vector = team.sum(torch.cat([vector, vector.new_full((1,), has_news)]))
            if not vector[-1]:
                return vector[:-1]
            agree(team)
        elif team.sum(torch.full((1,), float(has_news), device="cpu")):
            agree(team)
        vector = pack()
        self._size, self._is_on_host = len(vector), vector.is_cpu
        return team.sum(vector)
