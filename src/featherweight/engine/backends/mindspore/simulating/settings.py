"""How a network is to be quantized, whichever door it came in by."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from featherweight.engine.core.graph import Layer
from featherweight.engine.core.ranges import Schedule
from featherweight.engine.core.recipe import LayerChoice

Fold = Literal["none", "one_conv", "two_convs"]


@dataclass(frozen=True)
class Settings:
    choose: Callable[[Layer], LayerChoice]
    schedule: Schedule = field(default_factory=Schedule)
    """Its delay is that of activations."""
    ema: bool = True
    """If not, a range widens at once to cover each batch, and only its shrinking has momentum."""
    weight_delay: int = 0
    narrow_activations: bool = False
    fuses: bool = True
    fold: Fold = "none"

    def __deepcopy__(self, memo: dict[int, object]) -> Settings:
        return self
