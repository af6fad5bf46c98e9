"""The role of a language model as methods see it: a chain of stages, each with its weight matrices.

Weights, inputs and states are on the model's device, as `core.arrays` has them. All else is NumPy's.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from featherweight.engine.core.graph import Layer
from featherweight.engine.core.progress import Advance

Visit = Callable[[str, np.ndarray], np.ndarray | None]
"""Gets a layer's name and its inputs [token, channel] before it runs. May return weights to use for its own."""


@dataclass(frozen=True)
class Stage:
    """The embeddings, one block, or what follows the last block."""

    groups: tuple[tuple[str, ...], ...] = ()
    """Its matrix products in execution order, those that read one tensor together."""
    tables: tuple[str, ...] = ()
    """The matrices whose rows it looks up. One may be the last stage's product too."""
    closing: str | None = None
    """The product whose output is only added to the stage's."""


@dataclass
class Sensitivity:
    """Squared gradients of the log-likelihood of tokens that the model drew itself: its Fisher information."""

    tokens: dict[str, np.ndarray] = field(default_factory=dict)
    """For each product, by token, summed over its outputs."""
    outputs: dict[str, np.ndarray] = field(default_factory=dict)
    """For each product, by output, summed over the tokens."""
    rows: dict[str, np.ndarray] = field(default_factory=dict)
    """For each table, by row."""
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    """For each table, the sum of g gᵀ over the gradients g of the rows that were looked up."""


class Stream(Protocol):
    """Some windows on their way through the stages."""

    @property
    def states(self) -> np.ndarray:
        """The last stage's output [token, channel]. What is written into it goes on to the next."""

    def advance(self, visit: Visit) -> None:
        """Runs the next stage. The last one ends with its last visit, since its logits would be huge."""


class Decoder(Protocol):
    @property
    def layers(self) -> Mapping[str, Layer]:
        """Each matrix once, however many modules share it."""

    @property
    def stages(self) -> Sequence[Stage]: ...

    def stream(self, windows: np.ndarray, tables: Mapping[str, np.ndarray]) -> Stream:
        """Runs the first stage on token ids [window, token], with those tables in place of its own."""

    def sensitivity(self, windows: np.ndarray, advance: Advance) -> Sensitivity:
        """Counts each finished window with `advance`."""

    def can_rescale(self, group: tuple[str, ...]) -> bool:
        """Whether what computes the group's input can divide its channels, at no cost. May run the model."""

    def rescale(self, group: tuple[str, ...], divisors: np.ndarray) -> None:
        """Divides the group's input and multiplies its weights. The model's outputs stay."""
