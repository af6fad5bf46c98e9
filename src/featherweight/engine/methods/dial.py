"""One entry of `Recipe.cuts`: a bundle's units, a layer's rank, a share of the tokens or the size of the image."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from featherweight.engine.core.signature import Arrays


@dataclass(frozen=True)
class Setting:
    name: str
    kind: Literal["heads", "neurons", "channels", "ranks", "tokens", "pixels"]
    layers: tuple[str, ...]
    """Nothing changes before the last of them when it is tried."""
    widths: list[int]
    """From the one that changes nothing down."""


@dataclass(frozen=True)
class Dial(Setting):
    """A setting that is chosen together with others, by its harm."""

    errors: Callable[[], dict[int, float]]
    """What each width does to its own result. Its harm is taken to be nearly in proportion."""
    tried: Callable[[Sequence[int], Sequence[Arrays]], Iterator[Arrays]]
    """The model's outputs for each width in turn, on batches that hold `reads` and all that its last layer needs."""
    reads: tuple[str, ...] = ()
