"""What a user may say about the data, and what the readers decide where nothing is said."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

Layout = Literal["nchw", "nhwc"]


@dataclass(frozen=True)
class ImageOptions:
    """How pictures become the input of a model that has no image processor."""

    size: tuple[int, int] | None = None
    """Height and width."""
    resize: Literal["crop", "stretch", "pad"] | int | None = None
    """A number is the length of the shorter side before the centre is cropped."""
    mean: tuple[float, ...] | None = None
    """This and `std` are for pixels from 0 to 255, and are both given or both None."""
    std: tuple[float, ...] | None = None
    color: Literal["rgb", "bgr", "grey"] | None = None
    layout: Layout | None = None
    """The model's."""


@dataclass(frozen=True)
class Reading:
    input_columns: Sequence[str] | None = None
    label_column: str | None = None
    class_names: Sequence[str] | None = None
    """In the order of the model's scores."""
    numbering: Literal["sorted", "none"] | None = None
    """In place of `class_names`: whether names count in sorted order, or folders are no classes at all."""
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    images: ImageOptions = field(default_factory=ImageOptions)


class Guesses:
    """Tells the user what was decided unaided. The files of one run share it, so that they are read alike."""

    def __init__(self, note: Callable[[str], None] = lambda message: None) -> None:
        self._note, self._told = note, set[str]()
        self.columns: Sequence[str] = ()
        """Those that fed the model from the first table, in order."""

    def tell(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            self._note(message)
