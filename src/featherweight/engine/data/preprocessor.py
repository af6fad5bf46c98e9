"""How a model's raw inputs become tensors, described without naming a framework."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL.Image import Image

from featherweight.engine.core.signature import Arrays

TextEncoder = Callable[[Sequence[str], Sequence[str] | None], Arrays]
"""Takes texts and, for pairs, their second halves. Pads to the longest and truncates to the model's limit."""

WordEncoder = Callable[[Sequence[Sequence[str]]], tuple[Arrays, np.ndarray]]
"""Takes sentences as lists of words. Also returns [row, token]: the word that each token is from, or else -1."""

ImageEncoder = Callable[[Sequence[Image]], Arrays]
"""Takes upright RGB images."""


@dataclass(frozen=True)
class Preprocessor:
    """Encoders return one batch by input name, and may be called from several threads."""

    encode_text: TextEncoder | None = None
    encode_images: ImageEncoder | None = None
    class_names: Sequence[str] | None = None
    """In the order of the model's scores."""
    encode_words: WordEncoder | None = None
    """Only a token classifier has this."""
