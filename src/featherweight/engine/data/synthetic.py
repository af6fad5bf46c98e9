"""Makes up inputs from a signature: good for tracing, timing and spotting a broken model, but not for ranges."""

from __future__ import annotations

import re

import numpy as np

from featherweight.engine.core.signature import Arrays, Signature, TensorSpec
from featherweight.engine.data.whole import batch_axis

_STEPS, _IMAGE_SIDE, _CHANNELS, _SAMPLE_RATE = 64, 224, 3, 16000
_AUDIO = re.compile(r"audio|wav|input_values|samples")
_LENGTH = re.compile(r"(^|_)len(gth)?s?$")
_RATE = re.compile(r"^sr$|sampl\w*rate")


def synthetic_rows(signature: Signature, rows: int, length: int | None = None) -> Arrays:
    """One array per input, the same on every call. Its first axis counts the rows; a scalar is shared by them all.

    The other free axes get `length`, or else sizes that suit their names.
    """
    random, sizes = np.random.default_rng(0), dict[str, int]()
    shapes = {spec: _shape(spec, rows, length, sizes) for spec in signature.inputs}
    for spec in filter(signature.takes_whole, signature.inputs):
        first, axis = (spec.shape or ())[0], batch_axis(spec)
        whole = (first if isinstance(first, int) else length or _STEPS, *shapes[spec][1:])
        shapes[spec] = rows, *(1 if index == axis else size for index, size in enumerate(whole))
    values = {spec.name: _values(spec, shape, random) for spec, shape in shapes.items()}
    # The rows of a batch share such an input.
    return values | {x.name: values[x.name][[0] * rows] for x in filter(signature.takes_whole, signature.inputs)}


def _shape(spec: TensorSpec, rows: int, length: int | None, sizes: dict[str, int]) -> tuple[int, ...]:
    """`sizes` remembers each named axis, which must be as long in every input."""
    declared = ("?", "?") if spec.shape is None else spec.shape
    shape = [rows] if declared else []
    for axis, size in enumerate(declared[1:], 1):
        if isinstance(size, str):
            guess = length or _free_size(spec, declared, axis)
            size = guess if size == "?" else sizes.setdefault(size, guess)
        shape.append(size)
    return tuple(shape)


def _free_size(spec: TensorSpec, declared: tuple[int | str, ...], axis: int) -> int:
    name = str(declared[axis]).lower()
    if re.search(r"past|cache", name):
        # With an empty cache, a mask over the past and the present is as long as the tokens.
        return _STEPS if re.search(r"\+|total", name) else 0
    if "channel" in name:
        return _CHANNELS
    if re.search(r"seq|token|time|frame", name):
        return _STEPS
    if len(declared) == 4:
        channels_last = declared[3] in (1, 3, 4) or "channel" in str(declared[3]).lower()
        return _CHANNELS if axis == 1 and not channels_last else _IMAGE_SIDE
    is_audio = spec.dtype.kind == "f" and axis == len(declared) - 1 and _AUDIO.search(f"{spec.name.lower()} {name}")
    return _SAMPLE_RATE if is_audio else _STEPS


def _values(spec: TensorSpec, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    name, kind = spec.name.lower(), spec.dtype.kind
    if kind in "OU":
        return np.full(shape, "text", object)
    if _RATE.search(name):
        return np.full(shape, _SAMPLE_RATE).astype(spec.dtype)
    if "mask" in name or kind == "b" or not shape:
        return np.ones(shape, spec.dtype)
    if kind not in "iu":
        return random.standard_normal(shape, np.float32).astype(spec.dtype)
    if "position" in name and len(shape) > 1:
        return np.broadcast_to(np.arange(shape[-1]), shape).astype(spec.dtype)
    if _LENGTH.search(name):
        return np.full(shape, _STEPS, spec.dtype)
    if re.search(r"type|segment", name):
        return np.zeros(shape, spec.dtype)
    # Bytes are pixels. Other integers may index a table, and any table has rows 0 and 1.
    return random.integers(0, 256 if spec.dtype == np.uint8 else 2, shape).astype(spec.dtype)
