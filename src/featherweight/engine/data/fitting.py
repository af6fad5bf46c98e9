"""Fits a user's arrays to a model's inputs, or says why they do not fit."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays, Signature, TensorSpec

LABEL_NAMES = ("label", "labels")


def listing(items: Collection[object], most: int = 8) -> str:
    """The first few items, for a message."""
    shown = ", ".join(repr(item) if isinstance(item, str) else str(item) for item in list(items)[:most])
    return shown + (f" and {len(items) - most} more" if len(items) > most else "") or "none"


def match_names(found: Collection[str], signature: Signature, source: str) -> dict[str, str]:
    """For each model input, the name of the array that feeds it."""
    wanted = [spec.name for spec in signature.inputs]
    if all(name in found for name in wanted):
        return {name: name for name in wanted}
    by_case = {name.casefold(): name for name in found}
    if len(by_case) == len(found) and all(name.casefold() in by_case for name in wanted):
        return {name: by_case[name.casefold()] for name in wanted}
    if len(wanted) == len(found) == 1:
        return {wanted[0]: next(iter(found))}
    raise InputError(
        f"{source} has no array for {listing([name for name in wanted if name not in found])}. "
        f"The model takes {listing(signature.inputs)}; found {listing(found)}. "
        "Name one array after each input, and the labels 'label', or choose with --input-columns and --label-column."
    )


def is_scalar(spec: TensorSpec) -> bool:
    """Whether the input is one number for a whole batch, such as a sample rate."""
    return spec.shape == ()


def check_shape(spec: TensorSpec, shape: Sequence[int], source: str) -> None:
    """`shape` starts with the row axis, which may have any length."""
    if spec.shape is None and shape:
        return
    if is_scalar(spec):
        if len(shape) <= 1:
            return
    elif spec.shape and _rows_fit(spec.shape, shape):
        return
    advice = "The first axis counts the rows, and the others must match the model's."
    if spec.shape and len(shape) == 4 and _rows_fit(spec.shape, [shape[axis] for axis in (0, 3, 1, 2)]):
        advice = "The data looks channels-last: save array.transpose(0, 3, 1, 2)."
    elif spec.shape and len(shape) == 4 and _rows_fit(spec.shape, [shape[axis] for axis in (0, 2, 3, 1)]):
        advice = "The data looks channels-first: save array.transpose(0, 2, 3, 1)."
    elif spec.shape and _rows_fit(spec.shape, [1, *shape]):
        advice = "That is the shape of one row: stack the rows on a new first axis."
    elif spec.shape and _rows_fit(spec.shape, shape[1:]):
        advice = "That looks like stacked batches: join them with np.concatenate, not np.stack."
    raise InputError(f"The model takes {spec}, but {source} has shape {list(shape)}. {advice}")


def _rows_fit(declared: Sequence[int | str], shape: Sequence[int]) -> bool:
    return len(declared) == len(shape) and all(
        isinstance(wanted, str) or wanted == found for wanted, found in zip(declared[1:], shape[1:], strict=True)
    )


def check_type(spec: TensorSpec, dtype: np.dtype, source: str) -> None:
    """Refuses the conversions that usually hide a missing preprocessing step."""
    wanted = np.dtype(spec.dtype)
    advice = f"Save it as {wanted}."
    if dtype == wanted or (dtype.kind == "U" and wanted.kind in "OU"):
        return
    if wanted.kind in "iub":
        if dtype.kind in "iub":
            return
        if dtype.kind == "f":
            advice = f"If the values are whole numbers, save array.astype('{wanted}')."
    elif wanted.kind in "fV":  # V: bfloat16 and the 8-bit floats
        if dtype == np.uint8:
            advice = f"Raw pixels need the model's own scaling: give it as --mean and --std, or save {wanted}."
        elif dtype == np.int16:
            advice = f"Raw audio samples need the model's own scaling: apply it, and save {wanted}."
        elif dtype.kind in "fiub":
            return
    raise InputError(f"The model takes {spec}, but {source} has type {dtype}. {advice}")


def convert(spec: TensorSpec, array: np.ndarray, source: str) -> np.ndarray:
    """`array` in the model's type, provided that no value is lost on the way."""
    wanted = np.dtype(spec.dtype)
    with np.errstate(over="ignore"):
        converted = array.astype(wanted, order="C", copy=False)
    if wanted.kind == "f" and not np.isfinite(converted).all():
        _check_finite(spec, array, converted, source)
    if wanted.kind in "iub" and array.dtype != wanted and (converted != array).any():
        raise InputError(
            f"The model takes {spec}, but {source} holds {array[converted != array].flat[0]}, "
            f"which does not fit in {wanted}. Check that this is the right array."
        )
    return converted


def _check_finite(spec: TensorSpec, array: np.ndarray, converted: np.ndarray, source: str) -> None:
    bad = ~np.isfinite(converted)
    if "mask" in spec.name.lower():
        bad &= ~np.isneginf(converted)  # how an additive mask hides a position
    if bad.any():
        raise InputError(
            f"Input '{spec.name}' must hold finite {spec.dtype} numbers, but {source} holds {array[bad].flat[0]}. "
            "Remove or repair that row."
        )


def convert_rows(spec: TensorSpec, array: np.ndarray, indices: Sequence[int], source: str) -> np.ndarray:
    """Like `convert` for a batch of the given rows; an error names the row at fault."""
    try:
        converted = convert(spec, array, source)
    except InputError:
        for position, index in enumerate(indices):
            convert(spec, array[position : position + 1], f"row {index} of {source}")
        raise
    if spec.shape is None or converted.ndim == len(spec.shape):
        return converted
    if (converted != converted[0]).any():
        raise InputError(
            f"Input '{spec.name}' is one value for a whole batch, but the rows of {source} differ in it. Use --batch 1."
        )
    return converted[0, ...]


def fit_encoded(encoded: Arrays, signature: Signature, source: str) -> Arrays:
    """The part of a preprocessor's batch that the model takes, checked and in the model's types."""
    names = match_names(encoded, signature, source)
    inputs = {}
    for spec in signature.inputs:
        array = np.asarray(encoded[names[spec.name]])
        check_shape(spec, array.shape, source)
        check_type(spec, array.dtype, source)
        inputs[spec.name] = convert(spec, array, source)
    return inputs
