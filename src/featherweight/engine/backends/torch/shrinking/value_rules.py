"""How channels pass through the weightless calls that compute: arithmetic, pooling, reductions and attention."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np
import torch

from featherweight.engine.backends.torch.shrinking.labels import Label, Labels, Opaque, argument, throughout
from featherweight.engine.backends.torch.walking.operators import Operation

ELEMENTWISE = """
    add radd sub rsub subtract mul rmul multiply div divide truediv rtruediv rdiv true_divide neg abs pow rpow square
    sqrt rsqrt reciprocal exp expm1 log log1p sin cos erf sign round floor ceil maximum minimum addcmul lerp where
    masked_fill nan_to_num gt ge lt le eq ne clamp clip clamp_min clamp_max relu relu6 leaky_relu elu selu celu gelu
    silu mish sigmoid tanh hardtanh hardswish hardsigmoid softplus softsign log_sigmoid threshold tanhshrink
    hardshrink softshrink zeros_like ones_like full_like
"""


def aligned(labels: Labels, tensors: Sequence[torch.Tensor]) -> np.ndarray:
    """Joins the channels of tensors that broadcast against each other, and returns their ids."""
    rank = max(tensor.dim() for tensor in tensors)
    found = [_ranked(label.ids, rank) for tensor in tensors if (label := labels.get(tensor))]
    if not found or any(ids.shape != found[0].shape for ids in found):
        raise Opaque
    ids = found[0]
    for other in found[1:]:
        labels.ledger.join(ids, other)
    for tensor in tensors:
        spanned = [axis for axis in range(-tensor.dim(), 0) if ids.shape[axis] > 1 and tensor.shape[axis] > 1]
        if labels.get(tensor) or not spanned:
            continue
        if not labels.stored(tensor) or ids.size != ids.shape[spanned[0]]:
            raise Opaque(f"{labels.place} combines them with a tensor whose size cannot change")
        labels.follow(tensor, spanned[0] + tensor.dim(), ids.ravel())
    return ids


def elementwise(labels: Labels, operation: Operation) -> Label:
    tensors = operation.tensors
    ids = aligned(labels, tensors)
    steady, zeros = np.ones_like(ids, bool), np.zeros_like(ids, bool)
    for tensor in tensors:
        if label := labels.get(tensor):
            steady = steady & label.steady
        elif not labels.name(tensor) or np.broadcast_shapes(ids.shape, tuple(tensor.shape)) != ids.shape:
            steady = steady & False
        elif operation.name in _PRODUCTS:
            zeros = zeros | (tensor == 0).cpu().numpy()
        if labels.name(tensor):
            labels.ledger.followers.add(str(labels.name(tensor)))
    factors = tensors if operation.name in _PRODUCTS else tensors[:1] if operation.name in _QUOTIENTS else []
    return Label(ids, reduce(np.logical_or, map(labels.zeros, factors), steady | zeros))


def unchanged(labels: Labels, operation: Operation) -> Label | None:
    """Copies and casts. A second tensor only lends its type."""
    if labels.name(operation.args[0]):
        raise Opaque(f"{labels.place} computes its weights on each call")
    return labels.get(operation.args[0])


def expand_as(labels: Labels, operation: Operation) -> Label:
    ids, label = aligned(labels, operation.tensors), labels.get(operation.args[0])
    return Label(ids, _ranked(label.steady, ids.ndim) if label else np.zeros_like(ids, bool))


def pool(labels: Labels, operation: Operation) -> Label:
    values = operation.args[0]
    count = values.dim() - 2 if operation.name == "interpolate" else int(operation.name.partition("pool")[2][0])
    is_diluted = operation.name.startswith("avg") and (
        np.any(argument(operation, 3, "padding", 0)) or argument(operation, 6, "divisor_override")
    )
    return _across(labels, operation, range(-count, 0), keeps_constants=not is_diluted)


def pad(labels: Labels, operation: Operation) -> Label:
    sides = argument(operation, 1, "pad")
    axes = {-1 - index // 2 for index, size in enumerate(sides) if size}
    copies = not axes or argument(operation, 2, "mode", "constant") != "constant"
    label = _across(labels, operation, list(axes), keeps_constants=copies)
    return label if copies or not argument(operation, 3, "value") else Label(label.ids, label.steady & False)


def reduction(labels: Labels, operation: Operation) -> Label:
    if len(operation.tensors) > 1:  # max and min of two tensors
        return elementwise(labels, operation)
    dim = argument(operation, 1, "dim", operation.kwargs.get("axis"))
    axes = (dim,) if isinstance(dim, int) else tuple(dim or range(operation.args[0].dim()))
    label = _across(labels, operation, axes, keeps_constants=operation.name != "sum")  # a sum grows with the input
    if argument(operation, 2, "keepdim", operation.kwargs.get("keepdims")):
        return label
    return Label(label.ids.squeeze(axes), label.steady.squeeze(axes))


def softmax(labels: Labels, operation: Operation) -> Label:
    label = _across(labels, operation, [argument(operation, 1, "dim")], keeps_constants=False)
    return Label(label.ids, label.steady & False)


def matmul(labels: Labels, operation: Operation) -> Label:
    """Of two activations, as in attention that is written out. Heads are among the leading axes."""
    left, right = operation.tensors
    ids = _heads(labels, [left, right])
    steady = labels.zeros(right)
    if (label := labels.get(right)) and label.steady.any() and _averages(left):
        steady = label.steady
    return Label(ids, _ranked(throughout(steady, -2), ids.ndim))


def attention(labels: Labels, operation: Operation) -> Label:
    query, key, value = (argument(operation, i, name) for i, name in enumerate(("query", "key", "value")))
    mask = argument(operation, 3, "attn_mask")
    ids = _heads(labels, [query] if mask is None else [query, mask])
    repeats = query.shape[-3] // key.shape[-3]  # of each key head, in grouped-query attention
    for label in map(labels.require, (key, value)):
        label.require_free((-2, -1))
        labels.ledger.join(ids, np.repeat(label.ids, repeats, -3))
    steady = throughout(label.steady, -2)
    return Label(ids, np.repeat(steady, repeats, -3) if steady.shape[-3] > 1 else steady)


def _heads(labels: Labels, tensors: list[torch.Tensor]) -> np.ndarray:
    for label in filter(None, map(labels.get, tensors)):
        label.require_free((-2, -1), f"a product of two activations in {labels.place} works across them")
    ids = aligned(labels, tensors)
    labels.ledger.heads.append(ids.ravel())
    return ids


def _across(labels: Labels, operation: Operation, axes: Sequence[int], *, keeps_constants: bool) -> Label:
    label = labels.require(operation.args[0])
    label.require_free(axes, f"{operation.name} in {labels.place} works across them")
    steady = label.steady if keeps_constants else labels.zeros(operation.args[0])
    return Label(label.ids, throughout(steady, tuple(axes)))


def _averages(weights: torch.Tensor) -> bool:
    return bool(((weights.sum(-1) - 1).abs() <= 64 * torch.finfo(weights.dtype).eps).all())


def _ranked(array: np.ndarray, rank: int) -> np.ndarray:
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


_PRODUCTS = "mul", "rmul", "multiply"
_QUOTIENTS = "div", "divide", "truediv", "true_divide"
