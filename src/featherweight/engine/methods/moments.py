"""Running means and covariances of vectors, and the linear fits that follow from them."""

from __future__ import annotations

import numpy as np
import scipy.linalg

# A product of a few vectors would spend its time on passing over the sum.
_CHUNK = 1024
# Of the mean variance: always, and for each weight per vector.
_LEAST_DAMPING, _DAMPING_PER_WEIGHT = 1e-4, 0.05


class Moments:
    """Of inputs x and, beside them, targets y. Both are [vector, channel]."""

    def __init__(self) -> None:
        self.count, self._width = 0, 0
        self._waiting: list[np.ndarray] = []
        self._shift = self._total = self._products = np.zeros(())

    def add(self, inputs: np.ndarray, targets: np.ndarray | None = None) -> None:
        joined = inputs if targets is None else np.hstack([inputs, targets])
        self._width = inputs.shape[1]
        self._waiting.append(joined[np.isfinite(joined).all(1)])
        if sum(map(len, self._waiting)) >= _CHUNK:
            self._flush()

    @property
    def mean(self) -> np.ndarray:
        """Of x, then of y."""
        self._flush()
        return self._shift + self._total / max(self.count, 1)

    def covariance(self) -> tuple[np.ndarray, np.ndarray]:
        """Of x with x, damped the more the fewer vectors there were per weight; and of x with y."""
        offset, width = self.mean - self._shift, self._width
        both = self._products / max(self.count, 1) - np.outer(offset[:width], offset)
        variance = max(np.trace(both[:, :width]) / width, 1e-30)
        both[np.diag_indices(width)] += variance * (_LEAST_DAMPING + _DAMPING_PER_WEIGHT * width / max(self.count, 1))
        return both[:, :width], both[:, width:]

    def ridge(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights [input, target] and the bias that predict y best."""
        weights = solve(*self.covariance())
        return weights, self.mean[self._width :] - self.mean[: self._width] @ weights

    def _flush(self) -> None:
        vectors, self._waiting = np.concatenate(self._waiting or [np.empty(0)]), []
        if not len(vectors):
            return
        if not self.count:  # sums about a near mean lose little to float32
            self._shift = vectors.mean(0)
            self._products = np.zeros((self._width, vectors.shape[1]), np.float32)
        vectors -= self._shift
        self._total = self._total + vectors.sum(0, np.float64)
        inputs, targets = np.hsplit(vectors, [self._width])
        self._products[:, : self._width] += inputs.T @ inputs  # NumPy halves the work of a product with itself
        self._products[:, self._width :] += inputs.T @ targets
        self.count += len(vectors)


def solve(covariance: np.ndarray, right: np.ndarray) -> np.ndarray:
    try:
        return scipy.linalg.cho_solve(scipy.linalg.cho_factor(covariance, check_finite=False), right)
    except np.linalg.LinAlgError:  # float32 sums can leave it a little short of definite
        return np.linalg.solve(covariance, right)


def inverse_of(covariance: np.ndarray) -> np.ndarray:
    factor, failed = scipy.linalg.lapack.dpotrf(covariance, lower=True)
    if failed:
        return np.linalg.inv(covariance)
    lower = scipy.linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    return np.ascontiguousarray(lower + np.tril(lower, -1).T)
