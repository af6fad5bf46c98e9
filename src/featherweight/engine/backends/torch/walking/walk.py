"""One forward pass under a function mode, which names the layers and the tensors between them.

A layer is a product of a tensor that depends on the inputs with one that depends on parameters alone. It is named
after its module or its weights, with `#2` for a second call. A link is a weightless call downstream of a convolution.
Subclasses decide what happens at each.
"""

from __future__ import annotations

import copy
import re
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import torch
from torch.nn.utils.parametrize import ParametrizationList
from torch.overrides import TorchFunctionMode, redispatch_function

from featherweight.engine.backends.torch.calls import tensors_in
from featherweight.engine.backends.torch.walking import operators
from featherweight.engine.backends.torch.walking.attachment import Controller
from featherweight.engine.backends.torch.walking.operators import Function, LinkKind, Operation, Product
from featherweight.engine.core.graph import SMALLEST_EMBEDDING

_VIEWS = frozenset({"t", "get", "transpose", "permute", "split", "split_with_sizes", "chunk", "narrow", "getitem"})


@dataclass(frozen=True)
class Constant:
    source: str | None
    """The first parameter that it comes from. None if it comes from buffers."""
    form: Literal["whole", "view", "computed"] = "whole"


@dataclass(frozen=True)
class Variable:
    name: str | None
    follows_conv: bool = False
    gain: float = 1.0
    """How much dropout has enlarged it."""


Tag = Constant | Variable


@dataclass(frozen=True)
class Frame:
    path: str
    module: torch.nn.Module
    suffix: str
    """Tells this call from the module's others."""


@dataclass(frozen=True)
class Visit:
    """A layer, as one pass meets it."""

    name: str
    frame: Frame
    weight: Constant
    input: Variable


@dataclass(frozen=True)
class Link:
    name: str
    kind: LinkKind
    operation: Operation
    variables: list[torch.Tensor]
    inputs: tuple[str, ...]
    gain: float


class Walk(TorchFunctionMode):
    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self.controller = controller
        self.frames: list[Frame] = []
        self._counts: Counter[str] = Counter()
        self._tags: dict[int, tuple[weakref.ref[torch.Tensor], Tag]] = {}
        self._own: dict[int, Constant] = {}
        for path, module in reversed(controller.modules.items()):  # a tied parameter goes by its first name
            for name, parameter in module._parameters.items():
                self._own[id(parameter)] = Constant(f"{path}.{name}" if path else name)
            for buffer in module._buffers.values():
                self._own[id(buffer)] = _FROM_BUFFERS

    def layer(self, visit: Visit, product: Product) -> torch.Tensor:
        return product(product.input, product.weight)

    def recurrent(self, visits: dict[int, Visit], operation: Operation) -> Any:
        """Each of its weight matrices is a layer. `visits` has them by `id`."""
        return operation()

    def link(self, link: Link) -> torch.Tensor:
        return link.operation()

    def follows(self, name: str, inputs: tuple[str, ...]) -> bool:
        """Whether a call of that name, with these inputs, counts as a link."""
        return True

    def other(self, operation: Operation, tensors: list[torch.Tensor]) -> Any:
        return operation()

    def finish(self, result: Any) -> None:
        """Called after the pass, outside the mode."""

    def context(self) -> AbstractContextManager[Any]:
        return self

    def visit(
        self, path: str, module: torch.nn.Module, forward: Callable[..., Any], args: Any, kwargs: dict[str, Any]
    ) -> Any:
        suffix = ""
        if self.frames:
            parent = self.frames[-1]
            is_own = not parent.path or path.startswith(f"{parent.path}.")
            suffix = parent.suffix if is_own else f"@{parent.path}{parent.suffix}"
        self.frames.append(Frame(path, module, self._numbered(f"{path}{suffix}/")[len(path) :].replace("/", "")))
        try:
            result = forward(*args, **kwargs)
        finally:
            self.frames.pop()
        if isinstance(module, ParametrizationList):
            owner, _, name = path.rpartition("parametrizations.")
            with torch._C.DisableTorchFunction():
                self.set_tag(result, Constant(owner + name))
        return result

    def fork(self) -> Self:
        """A walk that would go on from here as this one will."""
        twin = copy.copy(self)
        twin.frames, twin._counts = list(self.frames), self._counts.copy()
        return twin

    def tag(self, tensor: torch.Tensor) -> Tag | None:
        entry = self._tags.get(id(tensor))
        return entry[1] if entry is not None and entry[0]() is tensor else self._own.get(id(tensor))

    def set_tag(self, tensor: torch.Tensor, tag: Tag | None) -> None:
        if tag is None:
            self._tags.pop(id(tensor), None)
        elif id(tensor) not in self._own:
            self._tags[id(tensor)] = weakref.ref(tensor), tag

    def __torch_function__(
        self, function: Function, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in operators.METADATA:
            return function(*args, **kwargs)
        if function in operators.COMPOSITES:
            with self:
                return redispatch_function(function, types, args, kwargs)
        if function in operators.PRODUCTS and (product := Product.parse(function, args, kwargs)):
            weight = self.tag(product.weight)
            if isinstance(weight, Constant) and weight.source and self._is_layer(product):
                return self._layer(product, weight)
        operation = Operation(function, args, kwargs)
        tensors = operation.tensors
        tags = [self.tag(tensor) for tensor in tensors]
        if function in operators.RECURRENT:
            return self._recurrent(operation, tensors, tags)
        if function in operators.COPIES and tensors:
            return self._copy(operation, tensors, tags[0])
        if function in operators.LINKS and (link := self._link(operation, tensors, tags)):
            result = self.link(link)
            self.set_tag(result, Variable(link.name, True, link.gain))
            return result
        result = self.other(operation, tensors)
        if tags and all(isinstance(tag, Constant) for tag in tags):
            self._derive(operation, tensors[0], tags, result)
        elif any(tags) and (target := operation.target) is not None:
            self.set_tag(target, None)
        return result

    def _is_layer(self, product: Product) -> bool:
        if product.form.kind == "embedding":
            return product.weight.numel() >= SMALLEST_EMBEDDING and product.weight.shape[1] > 4
        has_constant_bias = product.bias is None or isinstance(self.tag(product.bias), Constant)
        return has_constant_bias and not isinstance(self.tag(product.input), Constant)

    def _layer(self, product: Product, weight: Constant) -> torch.Tensor:
        name, source = self._layer_name(product.weight, weight), self.tag(product.input)
        if not isinstance(source, Variable) or source.name is None:
            source = Variable(f"{name}:in", gain=source.gain if isinstance(source, Variable) else 1.0)
            if product.form.kind != "embedding":
                self.set_tag(product.input, source)
        result = self.layer(Visit(name, self.frames[-1], weight, source), product)
        if product.form.kind == "conv":
            self.set_tag(result, Variable(name, True))
        return result

    def _layer_name(self, tensor: torch.Tensor, weight: Constant) -> str:
        frame = self.frames[-1]
        is_own = bool(frame.path) and frame.module._parameters.get("weight") is tensor
        return self._numbered((frame.path if is_own else str(weight.source).removesuffix(".weight")) + frame.suffix)

    def _recurrent(self, operation: Operation, tensors: list[torch.Tensor], tags: list[Tag | None]) -> Any:
        # The weights follow the input, its state and, if it is packed, its batch sizes.
        is_cell = operators.RECURRENT[operation.function].endswith("Cell")
        lists = [value for value in operation.args if isinstance(value, list | tuple)]
        weights = {id(x) for x in (operation.args[2:4] if is_cell else lists[-1] if lists else ()) if x.dim() == 2}
        visits = {
            id(tensor): Visit(self._layer_name(tensor, tag), self.frames[-1], tag, Variable(None))
            for tensor, tag in zip(tensors, tags, strict=True)
            if id(tensor) in weights and isinstance(tag, Constant) and tag.source
        }
        return self.recurrent(visits, operation)

    def _copy(self, operation: Operation, tensors: list[torch.Tensor], tag: Tag | None) -> Any:
        gain = 1.0
        if operation.function in operators.DROPOUTS:
            share = operation.kwargs["p"] if operation.kwargs["training"] else 0
            if share == 0:
                return tensors[0]
            gain = 1 / (1 - share) if 0 < share < 1 else 1.0
        result = self.copy(operation, tensors)
        if isinstance(result, torch.Tensor) and result.is_floating_point():
            if isinstance(tag, Constant):
                self.set_tag(result, tag if result is tensors[0] else Constant(tag.source, "computed"))
            elif tag is not None or gain != 1:
                self.set_tag(result, replace(tag or Variable(None), gain=gain * (tag.gain if tag else 1)))
        return result

    def copy(self, operation: Operation, tensors: list[torch.Tensor]) -> Any:
        """A call whose result has the values of its first tensor."""
        return operation()

    def _link(self, operation: Operation, tensors: list[torch.Tensor], tags: list[Tag | None]) -> Link | None:
        variables = [(tensor, tag) for tensor, tag in zip(tensors, tags, strict=True) if not isinstance(tag, Constant)]
        named = [tag for _, tag in variables if isinstance(tag, Variable) and tag.name]
        if len(named) < len(variables) or not any(tag.follows_conv for tag in named):
            return None
        operands = [tensor for tensor, _ in variables]
        if (kind := operation.link_kind(operands)) is None:
            return None
        frame, inputs = self.frames[-1], tuple(str(tag.name) for tag in named)
        name = self._numbered(f"{frame.path}{frame.suffix}:{operation.name}")
        gain = named[0].gain if kind in ("clamp", "select") else 1.0
        return Link(name, kind, operation, operands, inputs, gain) if self.follows(name, inputs) else None

    def _derive(self, operation: Operation, first: torch.Tensor, tags: list[Any], result: Any) -> None:
        source = next((tag.source for tag in tags if tag.source), None)
        is_view = len(tags) == 1 and tags[0].form != "computed" and operation.name in _VIEWS and first.dim() == 2
        for tensor in tensors_in(result):
            self.set_tag(tensor, Constant(source, "view" if is_view else "computed"))

    def _numbered(self, name: str) -> str:
        self._counts[name] += 1
        return name if self._counts[name] == 1 else f"{name}#{self._counts[name]}"


_FROM_BUFFERS = Constant(None)


def repeated(names: Collection[str]) -> set[str]:
    """Those that only the number of a call tells from another."""
    plain = {name: re.sub(r"#\d+", "", name) for name in names}
    counts = Counter(plain.values())
    return {name for name in names if counts[plain[name]] > 1}
