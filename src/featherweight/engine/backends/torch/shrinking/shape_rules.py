"""How channels pass through the calls that only move elements. Most are simply repeated on the ids."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import torch

from featherweight.engine.backends.torch.calls import tensors_in
from featherweight.engine.backends.torch.shrinking.labels import Label, Labels, Opaque, argument, on_axis, throughout
from featherweight.engine.backends.torch.walking.operators import Operation

MOVES = """
    view reshape flatten unflatten squeeze unsqueeze permute transpose swapaxes movedim moveaxis t T mT expand repeat
    repeat_interleave unbind
"""
_HEAD_COUNT = re.compile(r"_?((num|n)_?\w*heads?|heads)")
_HEADS_WIDTH = re.compile(r"all_head_size|inner_dim")


class Size(int):
    """A module's attribute that remembers its name, so that a call shows which attributes its sizes came from."""

    attribute: tuple[str, str]


def move(labels: Labels, operation: Operation) -> list[Label]:
    before, results = labels.require(operation.args[0]), _repeated(labels, operation)
    if len(results) != 1:
        return results
    label = results[0]
    if len(label.axes) > len(before.axes):
        # The channels were cut into blocks, such as heads, and only whole blocks can go.
        first = label.ids.take([0], label.axes[-1])
        labels.ledger.join(label.ids, first)
        label = Label(first, label.steady)
        _note_head_counts(labels, label)
    if operation.name in ("view", "reshape", "expand", "unflatten"):
        start = argument(operation, 1, "dim") % before.ids.ndim if operation.name == "unflatten" else 0
        last = [*operation.args, *operation.kwargs.values()][-1]
        for axis, size in enumerate(last if isinstance(last, list | tuple) else operation.args[1:], start):
            _note_size(labels, size, label, axis)
    return [label]


def select(labels: Labels, operation: Operation) -> list[Label]:
    """Indexing, flips and rolls, which must leave the channels in order. One may pick the q, k or v of all heads."""
    before, (after,) = labels.require(operation.args[0]), _repeated(labels, operation)
    picks_part = len(before.axes) > 1 and len(after.axes) == len(before.axes) - 1
    if not picks_part and not np.array_equal(before.ids.ravel(), after.ids.ravel()):
        raise Opaque(f"{labels.place} picks among them by position")
    return [after]


def split(labels: Labels, operation: Operation) -> list[Label]:
    before, parts = labels.require(operation.args[0]), _repeated(labels, operation)
    axis = argument(operation, 2, "dim", 0) % before.ids.ndim
    if axis not in before.axes:
        return parts
    sizes = argument(operation, 1, "split_size_or_sections", operation.kwargs.get("split_size"))
    if isinstance(sizes, list | tuple):
        if not all(isinstance(size, Size) for size in sizes):
            raise Opaque(f"{labels.place} splits them at sizes written into its code")
        for size, part in zip(sizes, parts, strict=True):
            _note_size(labels, size, part, axis)
        return parts
    if any(part.ids.shape != parts[0].ids.shape for part in parts):
        raise Opaque(f"{labels.place} splits them into unequal parts")
    for part in parts[1:]:  # the parts must stay equal
        labels.ledger.join(part.ids, parts[0].ids)
    if operation.name == "split":
        _note_size(labels, sizes, parts[0], axis)
    return parts


def glu(labels: Labels, operation: Operation) -> Label:
    values, axis = operation.args[0], argument(operation, 1, "dim", -1)
    ids, constants = (x.reshape(2, -1) for x in labels.along(values, axis))
    labels.ledger.join(*ids)
    steady = ~np.isnan(constants).any(0) | (constants[0] == 0)
    return Label(on_axis(ids[0], axis, values.dim()), on_axis(steady, axis, values.dim()))


def concatenate(labels: Labels, operation: Operation) -> Label:
    tensors = [tensor for tensor in operation.tensors if tensor.numel()]  # a cache starts empty
    found, rank = [labels.get(tensor) for tensor in tensors], tensors[0].dim()
    is_stack = operation.name == "stack"
    axis = argument(operation, 1, "dim", operation.kwargs.get("axis", 0)) % (rank + is_stack)
    if not is_stack and any(label and label.axes == (axis,) for label in found):
        ids, constants = map(np.concatenate, zip(*(labels.along(tensor, axis) for tensor in tensors), strict=True))
        return Label(on_axis(ids, axis, rank), on_axis(~np.isnan(constants), axis, rank))
    first = labels.require(tensors[0])
    first.require_free(() if is_stack else (axis,))
    zeros = np.ones_like(first.ids, bool)  # other constants may differ from part to part
    for tensor in tensors:
        if (ids := labels.require(tensor).ids).shape != first.ids.shape:
            raise Opaque
        labels.ledger.join(first.ids, ids)
        zeros = zeros & labels.zeros(tensor)
    if is_stack:
        return Label(np.expand_dims(first.ids, axis), np.expand_dims(zeros, axis))
    return Label(first.ids, throughout(zeros, axis))


def _repeated(labels: Labels, operation: Operation) -> list[Label]:
    values, *rest = operation.args
    label = labels.require(values)
    if operation.target is not None or any(isinstance(x, torch.dtype) for x in rest):
        raise Opaque
    for index in tensors_in((rest, operation.kwargs)):
        labels.pin(index, f"{labels.place} uses them as indices")

    def moved(array: np.ndarray) -> list[np.ndarray]:
        whole = torch.tensor(array, device=values.device).expand(values.shape).contiguous()
        return [_compact(x.cpu().numpy()) for x in tensors_in(operation.function(whole, *rest, **operation.kwargs))]

    ids = moved(label.ids)
    steady = moved(label.steady) if label.steady.any() else [np.zeros((1,) * x.ndim, bool) for x in ids]
    return [Label(*pair) for pair in zip(ids, steady, strict=True)]


def _compact(array: np.ndarray) -> np.ndarray:
    for axis in range(array.ndim):
        if array.shape[axis] > 1 and (array == (first := array.take([0], axis))).all():
            array = first
    if not array.size:
        raise Opaque
    return array.copy()


def _note_size(labels: Labels, size: Any, label: Label, axis: int) -> None:
    if isinstance(size, Size) and axis in label.axes:
        labels.ledger.sizes[size.attribute] = np.moveaxis(label.ids, axis, 0).reshape(size, -1)


def _note_head_counts(labels: Labels, label: Label) -> None:
    """Those that `forward` does not pass to torch are known by their names."""
    if not label.axes:
        return
    count = label.ids.shape[label.axes[-1]]
    heads = np.moveaxis(label.ids, label.axes[-1], 0).reshape(count, -1)
    for name, size in vars(labels.module).items():
        is_count = isinstance(size, Size) and _HEAD_COUNT.fullmatch(name) and size == count
        if is_count or (isinstance(size, Size) and _HEADS_WIDTH.fullmatch(name) and size % count == 0):
            labels.ledger.sizes.setdefault(size.attribute, np.repeat(heads, size // count, 0))
