"""What each torch function means to quantization, and where its operands are among its arguments."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal

import torch
import torch.nn.functional as F

from featherweight.engine.backends.torch.walking.layout import Layout, Order
from featherweight.engine.core.graph import LayerKind
from featherweight.engine.core.window import Window

Function = Callable[..., Any]
LinkKind = Literal["affine", "clamp", "select", "mix"]
"""The roles of `core.graph`, and "affine": a factor and an offset per channel, which fold into a convolution."""


def _named(names: str) -> list[Function]:
    """Under every spelling: function or method, and in place or not."""
    spellings = [spelling for name in names.split() for spelling in (name, f"{name}_", f"__{name}__", f"__i{name}__")]
    return [getattr(home, name) for home in (torch, F, torch.Tensor) for name in spellings if hasattr(home, name)]


@dataclass(frozen=True)
class ProductForm:
    kind: LayerKind
    op: str
    order: Order
    parameters: tuple[str, ...]
    """The function's own, in order."""
    operands: tuple[str, str] = "input", "weight"


_CONV = "input", "weight", "bias", "stride", "padding", "dilation", "groups"
_CONV_TRANSPOSE = "input", "weight", "bias", "stride", "padding", "output_padding", "groups", "dilation"
PRODUCTS: dict[Function, ProductForm] = {
    F.linear: ProductForm("linear", "Linear", "rows", ("input", "weight", "bias")),
    F.embedding: ProductForm("embedding", "Embedding", "rows", ("input", "weight")),
    **dict.fromkeys(
        _named("matmul"), ProductForm("linear", "Linear", "columns", ("input", "other"), ("input", "other"))
    ),
    **dict.fromkeys(_named("mm"), ProductForm("linear", "Linear", "columns", ("input", "mat2"), ("input", "mat2"))),
    **dict.fromkeys(
        (torch.addmm, torch.Tensor.addmm),
        ProductForm("linear", "Linear", "columns", ("input", "mat1", "mat2"), ("mat1", "mat2")),
    ),
    **{getattr(F, f"conv{n}d"): ProductForm("conv", f"Conv{n}d", "conv", _CONV) for n in (1, 2, 3)},
    **{
        getattr(F, f"conv_transpose{n}d"): ProductForm(
            "conv_transpose", f"ConvTranspose{n}d", "conv_transpose", _CONV_TRANSPOSE
        )
        for n in (1, 2, 3)
    },
}
RECURRENT: dict[Function, str] = {
    **{torch.lstm: "LSTM", torch.gru: "GRU", torch.rnn_tanh: "RNN", torch.rnn_relu: "RNN"},
    **{torch.lstm_cell: "LSTMCell", torch.gru_cell: "GRUCell"},
    **{torch.rnn_tanh_cell: "RNNCell", torch.rnn_relu_cell: "RNNCell"},
}
# Written in Python around products, which a mode sees only if it follows the call inside.
COMPOSITES = frozenset({F.multi_head_attention_forward})

_ADDS, _MULTIPLIES = frozenset(_named("add")), frozenset(_named("mul"))
_CLAMPS = frozenset(_named("relu relu6 hardtanh clamp clip"))
_SELECTS = frozenset(_named("view reshape flatten squeeze unsqueeze permute transpose"))
POOLS = frozenset(_named("max_pool1d max_pool2d max_pool3d"))
_MEANS = frozenset(_named("mean"))
_MIXES = frozenset(_named("cat concat avg_pool2d adaptive_avg_pool2d sigmoid leaky_relu"))
LINKS = _ADDS | _MULTIPLIES | _CLAMPS | _SELECTS | POOLS | _MEANS | _MIXES | {F.batch_norm}
DROPOUTS = frozenset({F.dropout, F.dropout1d, F.dropout2d, F.dropout3d})
# They return the same values, so a quantizer sees through them.
COPIES = DROPOUTS | frozenset(_named("contiguous clone detach to float type_as"))
# They read no values.
METADATA = frozenset(
    {
        *_named("size dim numel stride is_contiguous is_floating_point is_complex element_size"),
        torch.Tensor.__len__,
        torch.Tensor.__hash__,
        *(
            getattr(torch.Tensor, name).__get__
            for name in ("shape", "ndim", "dtype", "device", "is_cuda", "is_nested", "layout", "requires_grad")
        ),
    }
)


@dataclass(frozen=True)
class Product:
    """One call of a layer's function."""

    function: Function
    form: ProductForm
    arguments: dict[str, Any]

    @classmethod
    def parse(cls, function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Product | None:
        form = PRODUCTS[function]
        product = cls(function, form, dict(zip(form.parameters, args, strict=False)) | kwargs)
        operands = [product.arguments.get(name) for name in form.operands]
        if not all(isinstance(x, torch.Tensor) and x.layout is torch.strided and not x.is_nested for x in operands):
            return None
        unusual = product.arguments.get("max_norm") is not None or not {"out", "alpha", "beta"}.isdisjoint(kwargs)
        is_matrix = product.weight.dim() == 2 or form.order not in ("rows", "columns")
        usual_bias = product.bias is None or product.bias.dim() == 1
        is_usable = product.weight.is_floating_point() and 0 not in product.weight.shape
        return product if is_usable and is_matrix and usual_bias and not unusual else None

    @property
    def input(self) -> torch.Tensor:
        return self.arguments[self.form.operands[0]]

    @property
    def weight(self) -> torch.Tensor:
        return self.arguments[self.form.operands[1]]

    @property
    def bias(self) -> torch.Tensor | None:
        return self.arguments.get("bias" if self.form.operands[0] == "input" else "input")

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.form.order, tuple(self.weight.shape), self.arguments.get("groups", 1))

    @cached_property
    def window(self) -> Window:
        kernel = tuple(self.weight.shape[2:])
        strides, dilations = (self._per_axis(name, 1) for name in ("stride", "dilation"))
        padding = self.arguments.get("padding", 0)
        if padding == "same":
            totals = [dilation * (size - 1) for size, dilation in zip(kernel, dilations, strict=True)]
            return Window(kernel, strides, dilations, tuple((total // 2, total - total // 2) for total in totals))
        sides = (0,) * len(kernel) if padding == "valid" else self._per_axis("padding", 0)
        return Window(kernel, strides, dilations, tuple((side, side) for side in sides))

    def __call__(self, input: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        arguments = self.arguments | dict(zip(self.form.operands, (input, weight), strict=True))
        leading = [
            arguments.pop(name)
            for name in self.form.parameters[: self.form.parameters.index(self.form.operands[1]) + 1]
        ]
        return self.function(*leading, **arguments)

    def _per_axis(self, name: str, default: int) -> tuple[int, ...]:
        value = self.arguments.get(name, default)
        values = tuple(value) if isinstance(value, Sequence) else (value,)
        return values * ((self.weight.dim() - 2) // len(values))


@dataclass(frozen=True)
class Operation:
    """One call of a function without weights."""

    function: Function
    args: Sequence[Any]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        return _spelling(getattr(self.function, "__name__", "call"))[0]

    @property
    def tensors(self) -> list[torch.Tensor]:
        found = []
        for value in (*self.args, *self.kwargs.values()):
            if isinstance(value, torch.Tensor):
                found.append(value)
            elif isinstance(value, list | tuple):
                found += [item for item in value if isinstance(item, torch.Tensor)]
        return found

    @property
    def target(self) -> torch.Tensor | None:
        """The tensor that it overwrites, if it works in place."""
        by_name = _spelling(getattr(self.function, "__name__", "call"))[1]
        written = self.args[0] if self.args and (by_name or self.kwargs.get("inplace")) else self.kwargs.get("out")
        return written if isinstance(written, torch.Tensor) else None

    def __call__(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    def with_tensors(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Operation:
        def changed(value: Any) -> Any:
            if isinstance(value, list | tuple) and any(isinstance(item, torch.Tensor) for item in value):
                return [changed(item) for item in value]
            return change(value) if isinstance(value, torch.Tensor) else value

        return Operation(self.function, [*map(changed, self.args)], {k: changed(x) for k, x in self.kwargs.items()})

    def apart(self, replaced: Mapping[int, torch.Tensor]) -> torch.Tensor:
        """Its result on some other tensors, given by the `id` of those that they replace. It overwrites none."""
        call = self.with_tensors(lambda tensor: replaced.get(id(tensor), tensor)) if replaced else self
        if (target := call.target) is None:
            return call()
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in call.tensors):
            # Out of place, the gradient would need a tensor that the caller is about to overwrite.
            return call.with_tensors(lambda tensor: tensor.clone() if tensor is target else tensor)()
        if call.kwargs.get("inplace"):
            return call.function(*call.args, **call.kwargs | {"inplace": False})
        return (getattr(torch, self.name, None) or getattr(F, self.name))(*call.args, **call.kwargs)

    def link_kind(self, variables: Sequence[torch.Tensor]) -> LinkKind | None:
        """`variables` are those of its tensors that depend on the model's inputs."""
        function, first = self.function, variables[0]
        if "out" in self.kwargs or "alpha" in self.kwargs or not self.args:
            return None
        if function in _ADDS or function in _MULTIPLIES:
            if len(self.args) != 2:
                return None
            return "mix" if len(variables) == 2 else "affine" if _is_per_channel(self._other(first), first) else None
        if function in _MIXES:
            return "mix" if len(variables) == len(self.tensors) else None
        if len(variables) > 1 or self.args[0] is not first:
            return None
        if function is F.batch_norm:
            return "affine" if self.args[1] is not None else None
        if function in _CLAMPS:
            return "clamp" if self.clamp_bounds[0] == 0 else None
        if function in _MEANS:
            axes = self.kwargs.get("dim", self.args[1] if len(self.args) > 1 else None)
            is_pool = first.dim() == 4 and isinstance(axes, Sequence) and sorted(axis % 4 for axis in axes) == [2, 3]
            return "mix" if is_pool else None
        is_cast = any(isinstance(value, torch.dtype) for value in self.args)
        return None if is_cast or (function in _SELECTS and self.target is not None) else "select"

    @property
    def clamp_bounds(self) -> tuple[float | None, float | None]:
        if self.name in ("relu", "relu6"):
            return 0.0, 6.0 if self.name == "relu6" else None
        if len(self.tensors) > 1:
            return None, None
        names = ("min_val", "max_val") if self.name == "hardtanh" else ("min", "max")
        bounds = dict(zip(names, self.args[1:], strict=False)) | self.kwargs
        return bounds.get(names[0]), bounds.get(names[1], 1.0 if self.name == "hardtanh" else None)

    def affine(self, variable: torch.Tensor) -> tuple[Any, Any] | None:
        """Its factor and its offset, each a number or one per channel. None if they depend on the batch."""
        if self.function is not F.batch_norm:
            other = self._other(variable)
            other = other.reshape(-1).float() if isinstance(other, torch.Tensor) else other
            return (1.0, other) if self.function in _ADDS else (other, 0.0)
        if self.kwargs["training"]:
            return None
        gain, shift = self.kwargs["weight"], self.kwargs["bias"]
        factor = (self.args[2].float() + self.kwargs["eps"]).rsqrt_()
        factor = factor if gain is None else factor.mul_(gain)
        return factor, (0.0 if shift is None else shift) - self.args[1] * factor

    def _other(self, variable: torch.Tensor) -> Any:
        return self.args[1] if self.args[0] is variable else self.args[0]


@cache
def _spelling(name: str) -> tuple[str, bool]:
    """The plain name, and whether this form of it works in place."""
    if augmented := re.fullmatch("__i(add|sub|mul|div|truediv|floordiv|mod|pow|and|or|xor)__", name):
        return augmented[1], True
    return name.strip("_"), name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))


def _is_per_channel(constant: Any, images: torch.Tensor) -> bool:
    if not isinstance(constant, torch.Tensor):
        return isinstance(constant, int | float)
    channel = images.dim() - 2
    sizes = list(enumerate(reversed(constant.shape)))
    return constant.dim() <= images.dim() and all(
        size == 1 or (axis == channel and size == images.shape[1]) for axis, size in sizes
    )
