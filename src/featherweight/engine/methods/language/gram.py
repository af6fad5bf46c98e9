"""What a layer's inputs say about the cost of an error in its weights."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, reduce
from operator import iadd

import numpy as np
import scipy.linalg

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.parallel import ordered_map
from featherweight.engine.methods.moments import solve

_CHUNK = 2048
# As in the core's rounding. Here it is a share of each channel's own power, since a few channels hold most of it.
_DAMPING = 0.01
_SILENT, _SINGULAR = 1e-10, 1e-6


class Gram:
    """The weighted sum of x xᵀ. An error e in a row of weights costs e G eᵀ."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = matrix
        self.power = np.maximum(matrix.diagonal(), max(_SILENT * matrix.diagonal().mean(), 1e-30))
        self.sizes = np.sqrt(self.power)
        self.order = np.argsort(-self.power, kind="stable")
        """The loudest channels first, while most others can still make up for them."""

    @classmethod
    def of(cls, name: str, inputs: np.ndarray, token_weights: np.ndarray) -> Gram:
        def part(rows: slice) -> np.ndarray:
            weighted = inputs[rows] * np.sqrt(token_weights[rows, None])
            return weighted.T @ weighted

        matrix = _summed(part, len(inputs))
        if not np.isfinite(matrix.diagonal()).all():
            raise InputError(f"The inputs of {name} hold NaN or infinity in float. Check that the model runs in torch.")
        return cls(matrix)

    @cached_property
    def balanced(self) -> np.ndarray:
        """Of the channels in `order`, each divided by its size."""
        matrix = (self.matrix / self.sizes / self.sizes[:, None])[np.ix_(self.order, self.order)]
        np.fill_diagonal(matrix, 1)
        return matrix

    @cached_property
    def residual_power(self) -> np.ndarray:
        """Of each channel, what those after it cannot stand in for: the cost of its rounding error under GPTQ."""
        factor = self._factor(_DAMPING)
        shares = np.ones_like(self.power)
        if factor is not None:
            shares[self.order] = factor.diagonal()[::-1] ** 2
        return shares * self.power

    @property
    def is_singular(self) -> bool:
        if (self.matrix.diagonal() < self.power).any() or (factor := self._factor(_SINGULAR)) is None:
            return True
        return bool(factor.diagonal().min() ** 2 < 10 * _SINGULAR)

    def correction(self, products: np.ndarray, damping: float) -> np.ndarray:
        """What to add to the weights to predict some errors, from the inputs' `weighted_products` with them."""
        return solve(self.matrix + np.diag(damping * self.power), products).T

    def _factor(self, damping: float) -> np.ndarray | None:
        damped = self.balanced[::-1, ::-1] + damping * np.eye(len(self.power), dtype=np.float32)
        factor, failed = scipy.linalg.lapack.spotrf(damped, lower=True, overwrite_a=True, clean=False)
        return None if failed else factor


def weighted_products(inputs: np.ndarray, wanted: np.ndarray, got: np.ndarray, token_weights: np.ndarray) -> np.ndarray:
    """[input channel, channel of wanted - got]"""
    return _summed(lambda rows: inputs[rows].T @ ((wanted[rows] - got[rows]) * token_weights[rows, None]), len(inputs))


def shares(values: np.ndarray) -> np.ndarray:
    """Scaled to sum to 1, and even if there is nothing to scale."""
    total = values.sum(dtype=np.float64)
    return (values / total if 0 < total < np.inf else np.full(len(values), 1 / len(values))).astype(np.float32)


def _summed(part: Callable[[slice], np.ndarray], count: int) -> np.ndarray:
    return reduce(iadd, ordered_map(part, (slice(start, start + _CHUNK) for start in range(0, count, _CHUNK))))
