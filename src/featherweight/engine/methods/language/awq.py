"""AWQ: enlarges the weights of loud input channels, so that they are rounded more finely."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from featherweight.engine.core.scheme import Scheme
from featherweight.engine.methods.language.harm import Exposure
from featherweight.engine.methods.smooth import balancing_scales

_ALPHAS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.65)
_LEAST_GAIN = 1.02


def awq_divisors(readers: Sequence[tuple[Exposure, Scheme]]) -> np.ndarray | None:
    """For the channels of an input that those layers read, unless they would gain nothing."""
    inputs = np.sqrt(sum(exposure.costs for exposure, _ in readers))
    weights = np.sqrt(sum((exposure.rows**2).mean(0) for exposure, _ in readers))
    if not np.any(inputs) or not np.any(weights):
        return None

    def harm(divisors: np.ndarray | None) -> float:
        return sum(exposure.harm(scheme, divisors) for exposure, scheme in readers)

    candidates = [balancing_scales(inputs, x, alpha) for alpha in _ALPHAS for x in (np.ones_like(weights), weights)]
    least, best = min(((harm(divisors), divisors) for divisors in candidates), key=lambda pair: pair[0])
    return best if least * _LEAST_GAIN < harm(None) else None
