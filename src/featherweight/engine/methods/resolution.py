"""The sizes at which a convolutional network can see its image, in percent of the original's side."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from featherweight.engine.core.graph import Picture
from featherweight.engine.core.recipe import Rewrite
from featherweight.engine.core.store import TensorStore
from featherweight.engine.methods.dial import Setting

_SHARES = 0.9, 0.8, 0.7, 0.6, 0.5


def resizing(percents: Mapping[str, int], store: TensorStore) -> Rewrite:
    shares = {name: np.array(percent / 100, np.float32) for name, percent in percents.items()}
    return Rewrite("resize_image", tensors=store.put(shares))


def resolution(picture: Picture) -> Setting:
    """Multiples of the stride only: between them, the last maps cost as much as at the next size up."""

    def resized(side: int, share: float) -> int:
        return max(round(side * share / picture.stride), 1) * picture.stride

    def fits(percent: int) -> bool:
        return all(0 <= side - resized(side, percent / 100) <= picture.spare for side in picture.sides)

    longer = max(picture.sides)
    percents = dict.fromkeys(round(100 * resized(longer, share) / longer) for share in _SHARES)
    return Setting(picture.name, "pixels", (picture.layer,), [100, *(x for x in percents if x < 100 and fits(x))])
