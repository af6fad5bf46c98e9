"""What MindSpore's cells and functions mean to the core."""

from __future__ import annotations

from typing import Any

import numpy as np
from mindspore import Tensor, nn, ops

from featherweight.engine.backends.mindspore.cloning import array
from featherweight.engine.backends.mindspore.following.program import Ref, Step, Syntax, leaves
from featherweight.engine.backends.mindspore.following.symbols import SIZES
from featherweight.engine.backends.mindspore.following.views import is_framework
from featherweight.engine.core.graph import Layer, Role
from featherweight.engine.core.window import Window

LAYERS = nn.Conv2d, nn.Dense
_EXTRAS = (
    *("_forward_pre_hook", "_forward_hook", "_backward_pre_hook", "_backward_hook"),
    *("has_bprop", "_recompute_cell", "_has_config_recompute", "mixed_precision_type"),
)
_ROLES = {
    name: role
    for role, names in (
        (Role.CLAMP, "relu relu6"),
        (Role.SELECT, "maxpool maxpool2d flatten reshape view transpose permute squeeze unsqueeze expanddims"),
        (Role.SELECT, "identity dropout dropout2d"),
        (Role.MIX, "add mul concat cat avgpool avgpool2d adaptiveavgpool2d mean reducemean sigmoid leakyrelu"),
    )
    for name in names.split()
}


def is_bare(cell: nn.Cell) -> bool:
    """Whether calling it does nothing but run its `construct`."""
    return not any(getattr(cell, name, None) for name in _EXTRAS)


def _is_standard(target: Any, kinds: tuple[type, ...]) -> bool:
    matches = any(isinstance(target, kind) and type(target).construct is kind.construct for kind in kinds)  # type: ignore[attr-defined]
    return matches and is_bare(target)


def is_layer(target: Any) -> bool:
    return _is_standard(target, LAYERS) and (isinstance(target, nn.Dense) or target.data_format == "NCHW")


def is_batchnorm(target: Any) -> bool:
    """One that has fixed statistics in the end."""
    is_standard = _is_standard(target, (nn.BatchNorm1d, nn.BatchNorm2d))
    return is_standard and not target.use_batch_statistics and target.format == "NCHW"


def operator_name(target: Any) -> str:
    """One spelling for the cell, the primitive, the function and the method. Empty for a user's own."""
    if isinstance(target, Syntax):
        name = target.name
    elif isinstance(target, nn.Cell):
        name = type(target).__name__ if is_framework(type(target).construct) and is_bare(target) else ""
    else:
        name = target.name if isinstance(target, ops.Primitive) else getattr(target, "__name__", "")
    return name.lower().removesuffix("_ext").replace("_", "")


def reads_size(target: Any) -> bool:
    return operator_name(target) in (*SIZES, "len", "rank", "training")


def role_of(step: Step, inputs: tuple[Ref, ...]) -> Role:
    """`inputs` are those that are tensors, and not sizes."""
    name = operator_name(step.target)
    role = _ROLES.get(name, Role.OTHER)
    if role is not Role.MIX:
        return role if len(inputs) == 1 else Role.OTHER
    has_constant = any(isinstance(x, Tensor) for x in leaves((step.args, step.kwargs)))
    return Role.OTHER if has_constant or len(inputs) < (2 if name in ("add", "mul") else 1) else role


def groups_of(layer: nn.Cell) -> int:
    return layer.group if isinstance(layer, nn.Conv2d) else 1


def to_matrix(weights: np.ndarray, groups: int) -> np.ndarray:
    """The core's layout: [group, output channel, weight]."""
    return np.moveaxis(weights, 1, -1).reshape(groups, len(weights) // groups, -1)


def from_matrix(matrix: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(matrix.reshape(shape[0], *shape[2:], shape[1]), -1, 1))


def describe(layer: nn.Cell, name: str, source: str) -> Layer:
    groups, is_conv = groups_of(layer), isinstance(layer, nn.Conv2d)
    return Layer(
        name,
        "conv" if is_conv else "linear",
        "Conv2d" if is_conv else "Dense",
        source,
        (groups, layer.out_channels // groups, layer.weight.size // layer.out_channels),
        weights=lambda: to_matrix(array(layer.weight), groups),
        bias=lambda: array(layer.bias) if layer.has_bias else None,
        modes=("static", "weight_only", "float"),
        window=Window(layer.kernel_size, layer.stride, layer.dilation, ((0, 0), (0, 0))) if is_conv else None,
        source_types=("Conv",) if is_conv else ("Linear", "MatMul", "Gemm"),
    )
