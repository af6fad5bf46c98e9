"""Predicts the KL divergence that rounding a layer adds, to second order, from a sample of its rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from featherweight.engine.core.arrays import Array, namespace, to_host
from featherweight.engine.core.grouped import group_size, in_groups
from featherweight.engine.core.scheme import Scheme
from featherweight.engine.methods.language.clipping import clipped_scales
from featherweight.engine.methods.language.gram import shares

_SAMPLE = 96
_INT8_STEPS = 127


@dataclass(frozen=True)
class Exposure:
    rows: np.ndarray
    """Of its weights, drawn by how much they matter."""
    costs: np.ndarray
    """For each input, the divergence per squared error of its weights."""
    inputs: np.ndarray | None = None
    """Some tokens', drawn likewise, and scaled so that a squared error of the output is a divergence."""

    def harm(self, scheme: Scheme, divisors: np.ndarray | None = None) -> float:
        """If the input is first divided by the divisors."""
        divisors = np.ones_like(self.costs) if divisors is None else divisors
        rows = self.rows * divisors
        harm = clipped_scales(rows, scheme, self.costs / divisors**2)[2].sum(dtype=np.float64) / len(rows)
        if self.inputs is not None and not scheme.normal_float:  # the fast kernel rounds its input, in the same groups
            size = group_size(scheme, len(divisors))
            steps = in_groups(np.abs(self.inputs / divisors), size).max(-1) / _INT8_STEPS
            harm += (steps**2).mean(0) / 12 @ in_groups((rows**2).mean(0), size).sum(-1)
        return float(harm)


def drawn(rows: Array, weights: np.ndarray) -> np.ndarray:
    """A sample whose plain mean is near the weighted mean of them all. It is on the host."""
    picks = np.searchsorted(np.cumsum(shares(weights), dtype=np.float64), (np.arange(_SAMPLE) + 0.5) / _SAMPLE)
    return to_host(rows[namespace(rows).asarray(np.minimum(picks, len(rows) - 1))])
