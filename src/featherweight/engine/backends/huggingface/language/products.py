"""Sees every product with a weight matrix and every lookup in one, whichever module makes it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

Observer = Callable[[torch.Tensor], None]

_MATMULS = torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__


@dataclass(frozen=True)
class Use:
    name: str
    """Of the parameter."""
    inputs: torch.Tensor
    weights: torch.Tensor
    """[output, input], or a table's [row, channel]."""
    bias: torch.Tensor | None = None
    is_lookup: bool = False
    is_transposed: bool = False
    """Whether the parameter itself is [input, output], as a Conv1D's is."""

    def result(self, weights: torch.Tensor | None = None, observe: Observer | None = None) -> torch.Tensor:
        """`observe` gets a product's gradient. A hook would be lost if the model changed the result in place."""
        weights = self.weights if weights is None else weights
        if self.is_lookup:
            return functional.embedding(self.inputs, weights)
        return _Product.apply(self.inputs.flatten(0, -2), weights, self.bias, observe).view(*self.inputs.shape[:-1], -1)


class Products(TorchFunctionMode):
    """While it is active, `compute` gives the result of each use of the named parameters."""

    def __init__(self, names: Mapping[int, str], compute: Callable[[Use], torch.Tensor] = Use.result) -> None:
        super().__init__()
        self._names, self._compute = names, compute

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        use = self._use(func, args, kwargs)
        return func(*args, **kwargs) if use is None else self._compute(use)

    def _use(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Use | None:
        if func is functional.linear and len(args) > 1 and (name := self._names.get(id(args[1]))):
            return Use(name, args[0], args[1], args[2] if len(args) > 2 else kwargs.get("bias"))
        if func is torch.addmm and not kwargs and (name := self._names.get(id(args[2]))) and args[0].ndim == 1:
            return Use(name, args[1], args[2].T, args[0], is_transposed=True)
        if func in _MATMULS and not kwargs and (name := self._names.get(id(getattr(args[1], "_base", None)))):
            whole = args[1]._base.T
            is_transpose = (args[1].shape, args[1].stride()) == (whole.shape, whole.stride())
            return Use(name, args[0], args[1]._base) if is_transpose else None
        if func is functional.embedding and not kwargs.get("max_norm") and (name := self._names.get(id(args[1]))):
            return Use(name, args[0], args[1], is_lookup=True)
        return None


class _Product(torch.autograd.Function):
    """Has a gradient for its inputs alone."""

    @staticmethod
    def forward(
        ctx: Any, inputs: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor | None, observe: Observer | None
    ) -> torch.Tensor:
        ctx.weights, ctx.observe = weights, observe
        return _linear(inputs, weights, bias)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        if ctx.observe:
            ctx.observe(gradient)
        return _linear(gradient, ctx.weights.T, None), None, None, None


def _linear(inputs: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    # On AMD's processors oneDNN is twice as fast as the library that torch calls for float32.
    if inputs.is_cpu and torch.backends.mkldnn.is_available() and len(inputs) >= 256:
        return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), weights, bias, "none", [], "")
    return functional.linear(inputs, weights, bias)
