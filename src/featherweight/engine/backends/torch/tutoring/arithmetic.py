"""ONNX's operators that compute, in torch. Each takes a node's inputs in order, and its attributes by name."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Operator = Callable[..., Any]


def _divide(left: Tensor, right: Tensor) -> Tensor:
    return torch.div(left, right, rounding_mode=None if left.is_floating_point() else "trunc")


def _clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return x if low is None and high is None else x.clamp(low, high)


def _multiply(left: Tensor, right: Tensor) -> Tensor:
    """In float32 on a CPU: an attention's products are small, and each new shape costs bfloat16 a kernel to compile."""
    with torch.autocast("cpu", enabled=False):
        return left.float() @ right.float() if left.is_floating_point() else left @ right


def _gemm(a: Tensor, b: Tensor, c: Tensor | None = None, alpha: float = 1, beta: float = 1, **turned: int) -> Tensor:
    product = alpha * ((a.T if turned.get("transA") else a) @ (b.T if turned.get("transB") else b))
    return product if c is None else product + beta * c


def _layer_norm(
    x: Tensor, gain: Tensor, shift: Tensor | None = None, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    shape = x.shape[axis:]
    return F.layer_norm(x.float(), shape, gain.expand(shape), None if shift is None else shift.expand(shape), epsilon)


def _rms_norm(x: Tensor, gain: Tensor, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    return F.rms_norm(x.float(), x.shape[axis:], None, epsilon) * gain


def _batch_norm(
    x: Tensor, gain: Tensor, shift: Tensor, mean: Tensor, variance: Tensor, epsilon: float = 1e-5, **_: float
) -> Tensor:
    return F.batch_norm(x.float(), mean, variance, gain, shift, eps=epsilon)


def _reduction(function: Callable[..., Tensor]) -> Operator:
    def reduced(
        x: Tensor, given: Tensor | None = None, axes: Sequence[int] = (), keepdims: int = 1, **options: int
    ) -> Tensor:
        axes = axes if given is None else given.tolist()
        if not axes and options.get("noop_with_empty_axes"):
            return x
        return function(x, dim=tuple(axes or range(x.dim())), keepdim=bool(keepdims))

    return reduced


def _place_of(
    function: Callable[..., Tensor], x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    if select_last_index:
        return x.shape[axis] - 1 - function(x.flip(axis), axis, bool(keepdims))
    return function(x, axis, bool(keepdims))


def _top(x: Tensor, count: Tensor, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, ...]:
    """By a stable sort, since of equal values ONNX takes the first."""
    return tuple(part.narrow(axis, 0, int(count)) for part in x.sort(dim=axis, descending=bool(largest), stable=True))


def _cumulative(x: Tensor, axis: Tensor, exclusive: int = 0, reverse: int = 0) -> Tensor:
    along = int(axis)
    total = x.flip(along).cumsum(along).flip(along) if reverse else x.cumsum(along)
    return (total - x if exclusive else total).to(x.dtype)


ARITHMETIC: dict[str, Operator] = {
    **{name: getattr(torch, name.lower()) for name in ("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "IsNaN", "Log")},
    **{name: getattr(torch, name.lower()) for name in ("Neg", "Reciprocal", "Relu", "Round", "Sigmoid", "Sign")},
    **{name: getattr(torch, name.lower()) for name in ("Add", "Mul", "Sin", "Sqrt", "Sub", "Tanh", "Where")},
    **{name: getattr(torch, f"logical_{name.lower()}") for name in ("And", "Not", "Or", "Xor")},
    **{name: getattr(F, name.lower()) for name in ("Elu", "HardSwish", "Mish", "Softplus")},
    "Equal": torch.eq,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Div": _divide,
    "Mod": lambda x, y, fmod=0: torch.fmod(x, y) if fmod else torch.remainder(x, y),
    # With a number for its exponent, a square has a quick kernel.
    "Pow": lambda x, y: (x ** (y if y.dim() or y.requires_grad else y.item())).to(x.dtype),
    "Sum": lambda *terms: reduce(torch.add, terms),
    "Max": lambda *terms: reduce(torch.maximum, terms),
    "Min": lambda *terms: reduce(torch.minimum, terms),
    "Clip": _clip,
    "Gelu": F.gelu,
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
    "MatMul": _multiply,
    "Gemm": _gemm,
    "Einsum": lambda *operands, equation: torch.einsum(equation, *operands),
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "BatchNormalization": _batch_norm,
    "InstanceNormalization": lambda x, gain, shift, epsilon=1e-5: F.group_norm(
        x.float(), x.shape[1], gain, shift, epsilon
    ),
    "LpNormalization": lambda x, axis=-1, p=2: F.normalize(x, p, axis),
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduction(torch.sum),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMin": _reduction(torch.amin),
    "ReduceL1": _reduction(partial(torch.linalg.vector_norm, ord=1)),
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceSumSquare": _reduction(lambda x, **axes: x.square().sum(**axes)),
    "ArgMax": partial(_place_of, torch.argmax),
    "ArgMin": partial(_place_of, torch.argmin),
    "TopK": _top,
    "CumSum": _cumulative,
    "IsInf": lambda x, detect_negative=1, detect_positive=1: (
        (x == -math.inf) & bool(detect_negative) | (x == math.inf) & bool(detect_positive)
    ),
}
