"""Token padding: added to stack rows of different lengths, removed to save work."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays, Signature

MASK = "attention_mask"
TOKEN_INPUTS = ("input_ids", MASK, "token_type_ids")
IGNORED = -100
"""The label of a position that does not count, as in PyTorch."""


def without_padding(inputs: Arrays, signature: Signature) -> Arrays:
    """Drops the trailing token positions that every row masks out, if the model's token axis is free."""
    mask = inputs.get(MASK)
    shapes = {spec.name: spec.shape or () for spec in signature.inputs}
    declared = shapes.get(MASK, ())
    if mask is None or mask.ndim != 2 or len(declared) != 2 or not isinstance(declared[1], str):
        return inputs
    # An additive mask (0 to attend, very negative to ignore) means the opposite.
    if not np.isin(mask, (0, 1)).all():
        return inputs
    used = np.flatnonzero(mask.any(axis=0))
    if not used.size or used[-1] + 1 == mask.shape[1]:
        return inputs

    cuts: dict[str, list[int]] = {}
    for name, array in inputs.items():
        axes = [axis for axis, size in enumerate(shapes.get(name, ())) if axis and size == declared[1]]
        # Some exporters give each input's token axis its own name.
        if not axes and name in (*TOKEN_INPUTS, "position_ids"):
            if len(shapes.get(name, ())) != 2 or not isinstance(shapes[name][1], str):
                return inputs
            axes = [1]
        if any(array.shape[axis] != mask.shape[1] for axis in axes):
            return inputs
        cuts[name] = axes
    if not any(axes for name, axes in cuts.items() if name != MASK):
        return inputs
    return {name: _cut(array, cuts[name], int(used[-1]) + 1) for name, array in inputs.items()}


def real_tokens(tensor: np.ndarray, inputs: Arrays) -> np.ndarray:
    """The rows of a [batch, token, channel] tensor that are not padding. Any other tensor is returned whole."""
    return tensor[inputs[MASK] == 1] if is_per_token(tensor, inputs) else tensor


def is_per_token(tensor: np.ndarray, inputs: Arrays) -> bool:
    mask = inputs.get(MASK)
    return mask is not None and tensor.ndim == 3 and tensor.shape[:2] == mask.shape and bool((mask == 1).any())


def blank_padding(outputs: Arrays, inputs: Arrays) -> Arrays:
    """With what metrics pass over in the place of padding: minus infinity for floats, and `IGNORED` for classes."""
    return {name: _blanked(array, inputs) for name, array in outputs.items()}


def _blanked(output: np.ndarray, inputs: Arrays) -> np.ndarray:
    if output.dtype.kind == "f" and is_per_token(output, inputs):
        return np.where(inputs[MASK][..., None] == 1, output, output.dtype.type(-np.inf))
    if output.dtype in (np.int32, np.int64) and is_per_token(output[..., None], inputs):
        return np.where(inputs[MASK] == 1, output, output.dtype.type(IGNORED))
    return output


def as_long_as_labels(outputs: Arrays, inputs: Arrays, labels: np.ndarray | None) -> Arrays:
    """A batch is as long as its longest row, but tags are as long as the longest of all. Pads the first output."""
    name, output = next(iter(outputs.items()))
    if labels is None or labels.ndim != 2 or output.dtype.kind not in "fi" or output.ndim < 2:
        return outputs
    beyond = labels[:, output.shape[1] :]
    if not beyond.size or (beyond != IGNORED).any() or not is_per_token(np.atleast_3d(output), inputs):
        return outputs
    widths = [(0, beyond.shape[1] * (axis == 1)) for axis in range(output.ndim)]
    return outputs | {name: np.pad(output, widths, constant_values=-np.inf if output.dtype.kind == "f" else IGNORED)}


def _cut(array: np.ndarray, axes: list[int], length: int) -> np.ndarray:
    if not axes:
        return array
    return array[tuple(slice(length if axis in axes else None) for axis in range(array.ndim))].copy()


def stack_rows(name: str, rows: Sequence[np.ndarray], *, masked: bool) -> np.ndarray:
    """One batch from single rows. Token rows are padded with 0, which only a model that takes a mask can ignore."""
    shapes = sorted({row.shape for row in rows})
    if len(shapes) == 1:
        return np.stack(rows)
    if not masked or name not in TOKEN_INPUTS or any(len(shape) != 1 for shape in shapes):
        raise InputError(
            f"Rows of input '{name}' differ in shape ({list(shapes[0])} and {list(shapes[-1])}), "
            "so they cannot share a batch. Use --batch 1, or give all rows one shape."
        )
    batch = np.zeros((len(rows), shapes[-1][0]), rows[0].dtype)
    for target, row in zip(batch, rows, strict=True):
        target[: len(row)] = row
    return batch
