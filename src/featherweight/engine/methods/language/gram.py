"""What a layer's inputs say about the cost of an error in its weights."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, reduce
from operator import iadd

import numpy as np

from featherweight.engine.core.arrays import Array, namespace
from featherweight.engine.core.errors import InputError
from featherweight.engine.methods.moments import solve

_CHUNK = 2048
# As in the core's rounding. Here it is a share of each channel's own power, since a few channels hold most of it.
_DAMPING = 0.01
_SILENT, _SINGULAR = 1e-10, 1e-6


class Gram:
    """The weighted sum of x xᵀ. An error e in a row of weights costs e G eᵀ."""

    def __init__(self, matrix: Array) -> None:
        self.matrix, self._xp = matrix, namespace(matrix)
        self.power = self._xp.maximum(matrix.diagonal(), max(_SILENT * matrix.diagonal().mean(), 1e-30))
        self.sizes = self._xp.sqrt(self.power)
        self.order = self._xp.argsort(-self.power, kind="stable")
        """The loudest channels first, while most others can still make up for them."""

    @classmethod
    def of(cls, name: str, inputs: Array, token_weights: np.ndarray) -> Gram:
        xp = namespace(inputs)
        roots = xp.asarray(np.sqrt(token_weights))

        def part(rows: slice) -> Array:
            weighted = inputs[rows] * roots[rows, None]
            return weighted.T @ weighted

        matrix = _summed(part, inputs)
        if not xp.isfinite(matrix.diagonal()).all():
            raise InputError(f"The inputs of {name} hold NaN or infinity in float. Check that the model runs in torch.")
        return cls(matrix)

    @cached_property
    def balanced(self) -> Array:
        """Of the channels in `order`, each divided by its size."""
        matrix = (self.matrix / self.sizes / self.sizes[:, None])[self.order[:, None], self.order]
        self._xp.fill_diagonal(matrix, 1)
        return matrix

    @cached_property
    def residual_power(self) -> Array:
        """Of each channel, what those after it cannot stand in for: the cost of its rounding error under GPTQ."""
        factor = self._factor(_DAMPING)
        shares = self._xp.ones_like(self.power)
        if factor is not None:
            shares[self.order] = self._xp.flip(factor.diagonal(), (0,)) ** 2
        return shares * self.power

    @property
    def is_singular(self) -> bool:
        if (self.matrix.diagonal() < self.power).any() or (factor := self._factor(_SINGULAR)) is None:
            return True
        return bool(factor.diagonal().min() ** 2 < 10 * _SINGULAR)

    def correction(self, products: Array, damping: float) -> Array:
        """What to add to the weights to predict some errors, from the inputs' `weighted_products` with them."""
        solver = solve if self._xp.is_host else self._xp.linalg.solve
        return solver(self.matrix + self._xp.diag(damping * self.power), products).T

    def _factor(self, damping: float) -> Array | None:
        xp = self._xp
        damped = xp.flip(self.balanced, (0, 1)) + damping * xp.eye(len(self.power), dtype=np.float32)
        return xp.cholesky(xp.astype(damped, np.float32), lower=True)


def weighted_products(inputs: Array, wanted: Array, got: Array, token_weights: np.ndarray) -> Array:
    """[input channel, channel of wanted - got]"""
    factors = namespace(inputs).asarray(token_weights)
    return _summed(lambda rows: inputs[rows].T @ ((wanted[rows] - got[rows]) * factors[rows, None]), inputs)


def shares(values: np.ndarray) -> np.ndarray:
    """Scaled to sum to 1, and even if there is nothing to scale."""
    total = values.sum(dtype=np.float64)
    return (values / total if 0 < total < np.inf else np.full(len(values), 1 / len(values))).astype(np.float32)


def _summed(part: Callable[[slice], Array], inputs: Array) -> Array:
    chunks = (slice(start, start + _CHUNK) for start in range(0, len(inputs), _CHUNK))
    return reduce(iadd, namespace(inputs).map(part, chunks))
