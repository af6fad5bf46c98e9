"""Data sets of uniform noise, for trying a script out and for timing."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from featherweight.config import checks

logger = logging.getLogger("featherweight")

Shapes = Sequence[int] | Sequence[Sequence[int]]
Bounds = float | Sequence[float]

_SEED = 9527
_dtype = checks.one_of("float32", "float64", "float16", "uint8", "int8", "int32", "int64", "bool")
_bound = checks.number(-math.inf)


@dataclass(frozen=True)
class _Noise:
    shape: tuple[int, ...]
    low: float
    high: float
    dtype: str

    def draw(self, random: np.random.RandomState) -> np.ndarray:
        return random.uniform(self.low, self.high, self.shape).astype(self.dtype)


class Dummy:
    """The first axis of `shape` is the number of samples."""

    def __init__(
        self,
        shape: Shapes,
        low: Bounds = -128.0,
        high: Bounds = 127.0,
        dtype: str | Sequence[str] = "float32",
        label: bool = True,
        transform: object = None,
        filter: object = None,
    ) -> None:
        shapes = _shapes("shape", shape)
        if not all(shapes) or len({each[0] for each in shapes}) > 1:
            raise checks.expected("shape", "one or more shapes that start with the same number of samples", shape)
        _warn_unused(transform=transform, filter=filter)
        self.label = checks.flag("label", label)
        random = _generator()
        self._arrays = [noise.draw(random) for noise in _noises(shapes, low, high, dtype)]

    def __len__(self) -> int:
        return len(self._arrays[0])

    def __getitem__(self, index: int) -> Any:
        sample = _lone_or_tuple([array[index] for array in self._arrays])
        return (sample, 0) if self.label else sample


class EndlessDummy:
    """The shapes are those of one sample. Every pass yields the same samples."""

    def __init__(
        self,
        input_shape: Shapes,
        label_shape: Shapes | None = None,
        low: Bounds = -128.0,
        high: Bounds = 127.0,
        dtype: str | Sequence[str] = "float32",
        transform: object = None,
        filter: object = None,
    ) -> None:
        inputs = _shapes("input_shape", input_shape)
        labels = [] if label_shape is None else _shapes("label_shape", label_shape)
        _warn_unused(transform=transform, filter=filter)
        self._input_count = len(inputs)
        self._noises = _noises(inputs + labels, low, high, dtype)

    def __iter__(self) -> Iterator[Any]:
        random = _generator()
        while True:
            arrays = [noise.draw(random) for noise in self._noises]
            sample, labels = _lone_or_tuple(arrays[: self._input_count]), arrays[self._input_count :]
            yield (sample, _lone_or_tuple(labels)) if labels else sample


def _generator() -> np.random.RandomState:
    """The legacy kind, which draws the numbers that 2.x drew from the global state."""
    return np.random.RandomState(_SEED)


def _lone_or_tuple(arrays: list[np.ndarray]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def _shapes(name: str, value: Any) -> list[tuple[int, ...]]:
    if not isinstance(value, list | tuple):
        raise checks.expected(name, "a shape or a list of shapes", value)
    several = value and all(isinstance(each, list | tuple) for each in value)
    lengths = checks.list_of(checks.whole(0), empty=True)
    return [tuple(lengths(f"a length in {name}", each)) for each in (value if several else [value])]


def _noises(shapes: list[tuple[int, ...]], low: Any, high: Any, dtype: Any) -> list[_Noise]:
    def for_each(name: str, check: checks.Check[Any], value: Any) -> list[Any]:
        values = checks.list_of(check)(name, value)
        if len(values) not in (1, len(shapes)):
            raise checks.expected(name, f"one value, or one for each of the {len(shapes)} shapes", value)
        return values * (len(shapes) // len(values))

    columns = for_each("low", _bound, low), for_each("high", _bound, high), for_each("dtype", _dtype, dtype)
    return [_noise(*arguments) for arguments in zip(shapes, *columns, strict=True)]


def _noise(shape: tuple[int, ...], low: float, high: float, dtype: str) -> _Noise:
    least, most = low, high
    if np.issubdtype(dtype, np.integer):  # the default low does not fit uint8, and such a cast is undefined
        limits = np.iinfo(np.dtype(dtype))
        least, most = max(low, limits.min), min(high, limits.max)
    if least > most:
        raise checks.expected("low and high", f"a rising range that holds values of {dtype}", (low, high))
    return _Noise(shape, least, most, dtype)


def _warn_unused(**arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            logger.warning("%s has no effect on dummy data, which already has the shape and type asked for.", name)
