"""What the search and a training framework need to know of each other, to repair a cut model by distillation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

from featherweight.engine.core.errors import FeatherweightError
from featherweight.engine.core.recipe import LayerChoice
from featherweight.engine.core.roles import Format
from featherweight.engine.core.signature import Arrays


class NotTrainable(FeatherweightError):
    """The message is a clause that says why."""


@dataclass(frozen=True)
class Lessons:
    """Batches to train on, which can be read in any order."""

    count: int
    read: Callable[[int], Arrays | None]
    """None for a batch whose rows are all needed elsewhere."""
    per_step: int = 1
    """How many make one step, if the model takes only small batches."""


@dataclass(frozen=True)
class Roundings:
    choices: Mapping[str, LayerChoice]
    """For the layers that will have integer weights."""
    limited: frozenset[str] = frozenset()
    """Those whose pairs of weights are kept from saturating."""


class School(Protocol):
    """Holds one teacher, and what it has computed so far. Making one raises `NotTrainable`, and so may teaching."""

    def teach(self, student: Format, roundings: Roundings, shares: Iterable[float]) -> Arrays:
        """Takes a step for each of `shares`, which say how much of the training is over.

        Returns the arrays of the rewrite `refit`: none if training left the student clearly worse on held-out rows.
        """
