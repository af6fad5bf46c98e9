"""Lets one piece of arithmetic run where its arrays are: in NumPy, or in a framework on a GPU.

`namespace(array)` has NumPy's functions, and the few below that NumPy lacks. A back end registers its own for its
tensors. Such code uses only the operators and the methods that arrays and tensors share.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import singledispatch
from typing import Any

import numpy as np

from featherweight.engine.core.parallel import ordered_map

Array = Any
"""A NumPy array, or a tensor of a back end."""


class _NumPy:
    is_host = True
    """Whether reading a value is free, and arrays that fit the processor's cache are faster."""

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = found = getattr(np, name)
        return found

    def astype(self, array: Array, dtype: Any) -> np.ndarray:
        """No copy if it has that type."""
        return np.asarray(array, dtype)

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def cholesky(self, matrix: np.ndarray, *, lower: bool) -> np.ndarray | None:
        """None if there is no such factor. It may overwrite the matrix."""
        from scipy.linalg import LinAlgError, cholesky

        try:
            return cholesky(matrix, lower, overwrite_a=True, check_finite=False)
        except LinAlgError:
            return None

    def map(self, function: Callable[[Any], Array], items: Iterable[Any]) -> Iterable[Array]:
        """On every core."""
        return ordered_map(function, items)


_NUMPY = _NumPy()


@singledispatch
def namespace(array: Array) -> Any:
    return _NUMPY


def to_host(array: Array) -> np.ndarray:
    return namespace(array).to_host(array)
