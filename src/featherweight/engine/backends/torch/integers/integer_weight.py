"""A parameter that holds integers and reads as floats, so that code outside any walk still gets right answers."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from featherweight.engine.backends.torch.integers.rounded import Rounded
from featherweight.engine.backends.torch.walking.layout import Layout
from featherweight.engine.core.errors import OrderError

aten = torch.ops.aten


class IntegerWeight(torch.Tensor):
    """Its size, strides and offset are those of a view into the dequantized weights, which need never exist."""

    rounded: Rounded
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls: Any, rounded: Rounded, dtype: Any, device: Any, view: Any = None) -> Any:
        size, strides, offset = view or (rounded.layout.shape, None, None)
        weight = torch.Tensor._make_wrapper_subclass(
            cls, size, strides=strides, storage_offset=offset, dtype=dtype, device=device
        )
        weight.rounded = rounded
        return weight

    def dequantize(self, *, keep: bool = False) -> torch.Tensor:
        """With `keep`, the float copy is made once: a layer without an integer kernel then runs as fast as in float."""
        key = self.dtype, self.device
        if (whole := self.rounded.cache.get(key)) is None:
            with torch.inference_mode(False):
                whole = self.rounded.dequantized().to(self.device, self.dtype)
            if keep:
                self.rounded.cache[key] = whole
        elif not keep:
            whole = whole.clone()
        return whole.as_strided(*_view(self))

    def rounded_for(self, layout: Layout) -> Rounded | None:
        """Its integers, if a layer that takes it in that layout has whole output channels of them."""
        key = layout, *_view(self)
        if key not in self.rounded.cache:
            self.rounded.cache[key] = self._channels(layout)
        found = self.rounded.cache[key]
        return self.rounded if found is True else found

    def _channels(self, layout: Layout) -> Rounded | bool | None:
        stored = self.rounded.layout
        if layout == stored and self.is_contiguous():
            return True  # not the object, which would then hold itself
        if not {layout.order, stored.order} <= {"rows", "columns"}:
            return None
        _, count, width = layout.matrix_shape
        channel_step, weight_step = self.stride()[:: 1 if layout.order == "rows" else -1]
        steps = (stored.shape[1], 1)[:: 1 if stored.order == "rows" else -1]
        if (channel_step, weight_step, width) != (*steps, stored.matrix_shape[2]):
            return None
        first = self.storage_offset() // channel_step
        return replace(self.rounded.channels(slice(first, first + count)), layout=layout)

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, weight = kwargs or {}, args[0]
        if isinstance(weight, cls):
            if function.is_view:
                whole = torch.empty(weight.rounded.layout.shape, device="meta", dtype=weight.dtype)
                views = function(whole.as_strided(*_view(weight)), *args[1:], **kwargs)
                if all(x.dtype == weight.dtype for x in (views if isinstance(views, list | tuple) else [views])):
                    with torch.inference_mode(weight.is_inference()):  # a view must be of its base's kind
                        return tree_map_only(torch.Tensor, lambda x: weight._like(view=_view(x)), views)
            elif function is aten._to_copy.default and (kwargs.get("dtype") or weight.dtype).is_floating_point:
                return weight._like(kwargs.get("dtype"), kwargs.get("device"))
            elif function is aten.copy_.default and getattr(args[1], "rounded", None) is weight.rounded:
                return weight  # how `load_state_dict` ends
            elif function._schema.is_mutable and function._schema.arguments[0].is_write:
                raise OrderError("A converted model's integer weights cannot be changed. Edit the float model instead.")
        args, kwargs = tree_map_only(cls, cls.dequantize, (args, kwargs))
        return function(*args, **kwargs)

    def _like(self, dtype: Any = None, device: Any = None, view: Any = None) -> IntegerWeight:
        return IntegerWeight(self.rounded, dtype or self.dtype, device or self.device, view or _view(self))

    def numpy(self, *, force: bool = False) -> np.ndarray:
        return self.dequantize().numpy(force=force)

    def tolist(self) -> Any:
        return self.dequantize().tolist()

    def __repr__(self) -> str:
        return f"IntegerWeight({self.rounded.layer.scheme.bits} bits, {self.dequantize()!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _rebuilt(*self.__reduce_ex__(0)[1])

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _rebuilt, (self.rounded, self.dtype, self.device, _view(self), isinstance(self, torch.nn.Parameter))


def as_parameter(rounded: Rounded, like: torch.Tensor) -> torch.nn.Parameter:
    with torch.inference_mode(False):
        return _rebuilt(rounded, like.dtype, like.device, None, is_parameter=True)


def _rebuilt(rounded: Rounded, dtype: Any, device: Any, view: Any, is_parameter: bool) -> Any:
    weight = IntegerWeight(rounded, dtype, device, view)
    return torch.nn.Parameter(weight, requires_grad=False) if is_parameter else weight


def _view(tensor: torch.Tensor) -> tuple[tuple[int, ...], tuple[int, ...], int]:
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
