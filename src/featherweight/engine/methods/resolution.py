"""The sizes at which a convolutional network can see its image, in percent of the original's pixels."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from featherweight.engine.core.graph import Picture
from featherweight.engine.core.recipe import Rewrite
from featherweight.engine.core.store import TensorStore
from featherweight.engine.methods.dial import Setting

_SHARES = 1, 0.9, 0.8, 0.7, 0.6, 0.5


def resolution(picture: Picture) -> Setting:
    return Setting(picture.name, "pixels", (picture.layer,), [100, *_sizes(picture)])


def resizing(picture: Picture, percent: int, store: TensorStore) -> Rewrite:
    shares = np.divide(_sizes(picture)[percent], picture.sides, dtype=np.float32)
    return Rewrite("resize_image", tensors=store.put({picture.name: shares}))


def _sizes(picture: Picture) -> dict[int, tuple[int, int]]:
    """Multiples of the stride only: between them, the last maps cost as much as at the next size up.

    Those are far apart, so the height takes each step before the width does.
    """
    (height, width), stride, sizes = picture.sides, picture.stride, dict[int, tuple[int, int]]()
    steps = [[max(round(side * share / stride), 1) * stride for side in picture.sides] for share in _SHARES]
    for (_, wider), (rows, narrower) in pairwise(steps):
        for columns in (wider, narrower):
            percent = round(100 * rows * columns / (height * width))
            if percent < 100 and max(height - rows, width - columns) <= picture.spare:
                sizes.setdefault(percent, (rows, columns))
    return sizes
