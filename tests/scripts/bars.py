"""The task that the scripts share: say which of four rows of a noisy 8x8 image holds a bright bar."""

import numpy as np


def make_split(size, seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 4, size)
    images = rng.normal(0, 1, (size, 1, 8, 8)).astype(np.float32)
    images[np.arange(size), 0, 2 * labels] += 1.5
    return images, labels


TRAIN, VALIDATION, TEST = make_split(512, 0), make_split(256, 1), make_split(256, 2)
