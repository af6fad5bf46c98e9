"""How far a model's outputs are from the original's, computed without featherweight."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from benchmarks.race.builders.job import Arrays


def outputs(session: Any, feed: Arrays) -> Arrays:
    """The float outputs, a ZipMap's among them. The distance between two class numbers means nothing."""
    found = {}
    for declared, value in zip(session.get_outputs(), session.run(None, feed), strict=True):
        if declared.type.startswith("seq(map("):
            value = np.array([[row[name] for name in sorted(row)] for row in value])
        if value.dtype.kind == "f":
            found[declared.name] = value
    return found


def noise_share(pairs: Iterable[tuple[Arrays, Arrays]]) -> float:
    """The error's energy over the original's, pooled over (expected, found) pairs, for the worst output."""
    signal, noise = Counter[str](), Counter[str]()
    for expected, found in pairs:
        for name, array in expected.items():
            if name not in found or found[name].shape != array.shape or not np.isfinite(found[name]).all():
                return math.inf
            exact = array.astype(np.float64)
            signal[name] += np.square(exact).sum()
            noise[name] += np.square(found[name] - exact).sum()
    return float(max(noise[name] / max(signal[name], 1e-300) for name in signal))


def sqnr_db(pairs: Iterable[tuple[Arrays, Arrays]]) -> float:
    """Infinite if the outputs are the same. Minus infinity if one is missing, not finite or of another shape."""
    share = noise_share(pairs)
    return -10 * math.log10(share) if share else math.inf
