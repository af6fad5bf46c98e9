"""New texts from halves of others.

A model is sure of the texts that it was trained on, so they say little of how it decides the doubtful ones, where
cuts change answers. A text that starts as one row and ends as another is often doubtful.
"""

from __future__ import annotations

import numpy as np

from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.padding import MASK

_PLAIN_EVERY = 3


def mostly_spliced(batch: Arrays, number: int) -> Arrays:
    """Every third batch stays as it is, and so does any that is not plain rows of tokens."""
    mask = batch.get(MASK)
    is_text = mask is not None and mask.ndim == 2 and all(x.shape == mask.shape for x in batch.values())
    if not is_text or not number % _PLAIN_EVERY:
        return batch
    middle = int(np.cumprod(mask == 1, axis=1).sum(1).min()) // 2
    return {name: np.hstack([x[:, :middle], np.roll(x, 1, axis=0)[:, middle:]]) for name, x in batch.items()}
