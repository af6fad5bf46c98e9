"""How channels pass through the calls that have weights."""

from __future__ import annotations

import numpy as np
import torch
from torch import nn

from featherweight.engine.backends.torch.shrinking.labels import Label, Labels, Opaque, argument, on_axis
from featherweight.engine.backends.torch.shrinking.ledger import Read
from featherweight.engine.backends.torch.walking.layout import Layout
from featherweight.engine.backends.torch.walking.operators import Operation, Product


def layer(labels: Labels, product: Product) -> Label:
    values, weight, layout = product.input, product.weight, product.layout
    if product.form.kind == "embedding":
        return _labelled(labels.ids(weight, 1, "writes"), ~_any(weight, 1), -1, values.dim() + 1)
    axis = values.dim() - weight.dim() + 1
    groups, is_transposed = layout.groups, layout.order in ("columns", "conv_transpose")
    ids, constants = labels.along(values, axis)
    steady = ~_any(layout.to_matrix(weight).flatten(0, 1), 0)
    if groups > 1 and len(ids) == groups:  # depthwise: each kernel goes with its channel
        outputs = np.repeat(ids, len(steady) // groups)
        labels.follow(weight, 0, ids if is_transposed else outputs)
        if product.bias is not None:
            labels.follow(product.bias, 0, outputs)
        passes = constants == 0 if _border(labels, product) else ~np.isnan(constants)
        steady |= np.repeat(passes, len(steady) // groups)
    else:
        outputs = labels.ids(weight, int(is_transposed), "writes")
        inputs = labels.ids(weight, int(not is_transposed), "reads")
        outputs, inputs = (np.tile(x, size // len(x)) for x, size in ((outputs, len(steady)), (inputs, len(ids))))
        labels.ledger.join(inputs, ids)
        for side in (outputs, inputs):  # the groups must keep one size
            labels.ledger.join(side.reshape(groups, -1), side[: len(side) // groups])
        _note_read(labels, product, ids, constants)
    if product.bias is not None and len(product.bias) == len(outputs):
        labels.ledger.join(labels.ids(product.bias, 0, "follows"), outputs)
    elif product.bias is not None:
        raise Opaque
    return _labelled(outputs, steady, axis, values.dim())


def channel_norm(labels: Labels, operation: Operation) -> Label:
    """Batch and instance norms, whose statistics are each channel's own."""
    values = operation.args[0]
    ids, constants = labels.along(values, 1)
    for tensor in operation.tensors[1:]:
        labels.follow(tensor, 0, ids)
    gain, steady = argument(operation, 3, "weight"), ~np.isnan(constants)
    return _labelled(ids, steady if gain is None else steady | ~_any(gain, 0), 1, values.dim())


def prelu(labels: Labels, operation: Operation) -> Label:
    values, slopes = operation.tensors
    if slopes.numel() > 1:
        labels.follow(slopes, 0, labels.along(values, 1)[0])
    return labels.require(values)


def trailing_norm(labels: Labels, operation: Operation) -> Label:
    """Layer and RMS norms. One within each head leaves the heads apart."""
    reason = f"{labels.place} normalizes over them"
    label, shape = labels.get(operation.args[0]), argument(operation, 1, "normalized_shape")
    if label is None:
        raise Opaque(reason)
    label.require_free(range(-len(shape), 0), reason)
    for tensor in operation.tensors[1:]:
        labels.pin(tensor, reason)
    return Label(label.ids, np.zeros_like(label.ids, bool))


def group_norm(labels: Labels, operation: Operation) -> Label:
    raise Opaque(f"{labels.place} normalizes over them")


def _note_read(labels: Labels, product: Product, ids: np.ndarray, constants: np.ndarray) -> None:
    stored, layout, module = labels.stored(product.weight), product.layout, labels.module
    assert stored
    if stored.axes[0] == 1 and product.weight.dim() == 2:
        layout = Layout("rows" if layout.order == "columns" else "columns", layout.shape[::-1])
    elif any(axis != own for axis, own in stored.axes.items()) or len(stored.axes) < product.weight.dim():
        raise Opaque(f"{labels.place} computes its weights on each call")
    if not labels.is_training:
        labels.read_in_inference.add(stored.name)
    elif stored.name in labels.read_in_inference:  # random masks hide constants, and outputs need only agree in eval
        return
    bias, obstacle = None, _border(labels, product)
    if product.bias is not None:
        bias = labels.name(product.bias)
    elif isinstance(module, nn.Linear | nn.modules.conv._ConvNd) and module.weight is product.weight:
        bias = f"{labels.paths[-1]}.bias".removeprefix(".") if module.bias is None else None
    if bias is None:
        obstacle = obstacle or f"{stored.name} has no bias to take their constant"
    labels.ledger.reads.append(Read(stored.name, layout, ids, constants, bias, obstacle))


def _border(labels: Labels, product: Product) -> str | None:
    """Why a constant input would not give a constant output."""
    if product.form.kind == "conv_transpose":
        return f"their constant is not 0, and the transposed convolution {labels.place} spreads it unevenly"
    if product.form.kind == "conv" and np.any(product.window.padding):
        return f"their constant is not 0, and {labels.place} pads with zeros"
    return None


def _any(tensor: torch.Tensor, axis: int) -> np.ndarray:
    return (tensor != 0).movedim(axis, 0).reshape(tensor.shape[axis], -1).any(1).cpu().numpy()


def _labelled(ids: np.ndarray, steady: np.ndarray, axis: int, rank: int) -> Label:
    return Label(on_axis(ids, axis, rank), on_axis(steady, axis, rank))
