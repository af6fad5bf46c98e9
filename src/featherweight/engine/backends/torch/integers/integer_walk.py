"""One pass of a converted module, on integer kernels where they exist and in float with the same values where not."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from featherweight.engine.backends.torch.integers.held import Convolution, Floats, Held, Holder, quantized, stand_in
from featherweight.engine.backends.torch.integers.integer_weight import IntegerWeight
from featherweight.engine.backends.torch.integers.kernels import Integers, Kernel
from featherweight.engine.backends.torch.integers.program import Program
from featherweight.engine.backends.torch.integers.rounded import Rounded
from featherweight.engine.backends.torch.simulating.fake import fake_activation
from featherweight.engine.backends.torch.walking import operators
from featherweight.engine.backends.torch.walking.layout import Layout
from featherweight.engine.backends.torch.walking.operators import Operation, Product
from featherweight.engine.backends.torch.walking.walk import Link, Visit, Walk
from featherweight.engine.core.graph import INTEGER_MODES, Mode
from featherweight.engine.core.plan import Quantizer
from featherweight.engine.core.scheme import ACTIVATIONS, activation_grid

if TYPE_CHECKING:
    from featherweight.engine.backends.torch.integers.converted import Converted


@dataclass(frozen=True)
class Decision:
    """How one call of a layer runs."""

    mode: Mode
    weight: IntegerWeight
    rounded: Rounded
    quantizer: Quantizer | None


class IntegerWalk(Walk):
    def __init__(self, converted: Converted, entry: torch.nn.Module) -> None:
        super().__init__(converted)
        self._converted, self._program, self._whole_model = converted, converted.program, entry is converted.root
        self._holder = Holder()
        self._is_traced = torch.jit.is_tracing() or torch.compiler.is_exporting()
        self.kernel_calls = 0

    @contextmanager
    def context(self) -> Iterator[None]:
        try:
            with self:
                yield
        finally:
            self._holder.fill_all()

    def follows(self, name: str, inputs: tuple[str, ...]) -> bool:
        return self._program.wiring.inputs.get(name) == inputs

    def other(self, operation: Operation, tensors: list[torch.Tensor]) -> Any:
        for tensor in tensors:
            self._holder.fill(tensor)
        return operation()

    copy = other

    def decide(self, visit: Visit, weight: torch.Tensor, layout: Layout) -> Decision | None:
        """None for a layer that stays in float."""
        name = visit.name
        layer, is_integer = self._program.layers.get(name), isinstance(weight, IntegerWeight)
        if self._program.quantizers and not self._is_as_trained(visit):
            # Anything may come from here on, so the rest of the pass finds its own ranges.
            self._program = Program(self._program.layers)
        if layer is None and is_integer:
            layer = weight.rounded.layer
        if layer is None or layer.mode == "float":
            return None
        if not is_integer or (rounded := weight.rounded_for(layout)) is None:
            weight = self._converted.round_computed(name, weight, layout, layer)
            rounded = weight.rounded
        quantizer = self._program.input_quantizer(name) if layer.mode == "static" else None
        if layer.mode not in INTEGER_MODES or not rounded.layer.scheme.fits_integer_kernels:
            return Decision("weight_only", weight, rounded, None)
        return Decision("static" if quantizer else "dynamic", weight, rounded, quantizer)

    def _is_as_trained(self, visit: Visit) -> bool:
        """Not on a branch that never trained, nor if it is unclear which of a layer's several calls this one is."""
        program, name = self._program, visit.name
        if name not in program.repeated or program.layers[name].mode != "static":
            return name in program.layers
        return self._whole_model and program.wiring.inputs[name][0] in (visit.input.name, f"{name}:own")

    def recurrent(self, visits: dict[int, Visit], operation: Operation) -> Any:
        def replaced(tensor: torch.Tensor) -> torch.Tensor:
            self._holder.fill(tensor)
            visit = visits.get(id(tensor))
            decision = visit and self.decide(visit, tensor, Layout("rows", tuple(tensor.shape)))
            return decision.weight.dequantize(keep=True) if decision else tensor

        return operation.with_tensors(replaced)()

    def layer(self, visit: Visit, product: Product) -> torch.Tensor:
        values, layout, kind = product.input, product.layout, product.form.kind
        if (decision := self.decide(visit, product.weight, layout)) is None:
            self._holder.fill(values)
            return product(values, product.weight)
        rounded = decision.rounded
        if kind == "embedding" and self._is_plain(decision.weight) and _are_rows(values, layout.shape[0]):
            rows = rounded.channels(values.reshape(-1).numpy()).dequantized()
            return rows.reshape(*values.shape, -1).to(product.weight.dtype)
        source, quantizer = self._holder.get(values), decision.quantizer
        if not isinstance(source, Integers) or rounded.divisors is not None or decision.mode == "weight_only":
            self._holder.fill(values)
            source = None
        if decision.mode != "weight_only" and rounded.divisors is not None:
            values = values / torch.from_numpy(rounded.divisors).to(values)
        if decision.mode == "dynamic" and source is None and not self._is_traced:
            quantizer = _own_quantizer(values)
        shift = None if rounded.shift is None else torch.from_numpy(rounded.shift)
        kernel = None
        if (source or quantizer) and kind in ("linear", "conv") and self._is_plain(values) and _fits(product):
            kernel = Kernel.of(rounded, product.window if kind == "conv" else None)
        if kernel is None:
            return self._in_float(visit.name, product, decision, source.floats() if source else values, quantizer)
        self.kernel_calls += 1
        if source is None:
            assert quantizer
            source = Integers.of(values, quantizer)
        bias = None if product.bias is None else product.bias.detach().float()
        bias = bias if shift is None else shift if bias is None else bias + shift
        if kind == "linear":
            return kernel(source, None, bias).to(values.dtype)
        result = stand_in(_convolved_shape(product, kernel), values)
        return self._deliver(visit.name, Convolution(kernel, source, None, bias), result)

    def _in_float(
        self, name: str, product: Product, decision: Decision, values: torch.Tensor, quantizer: Quantizer | None
    ) -> torch.Tensor:
        rounded, like = decision.rounded, product.input
        if quantizer and self._holder.get(like) is None:
            values = fake_activation(values, quantizer.scale, quantizer.zero_point, shared=False)
        elif values is not like and self._holder.get(like) is not None:
            values = stand_in(like.shape, like).copy_(values)
        if decision.mode != "weight_only" and rounded.divisors is not None:
            values = values * torch.from_numpy(rounded.divisors).to(values)
        result = product(values, decision.weight.dequantize(keep=True))
        if rounded.shift is not None:
            trailing = (1,) * (product.weight.dim() - 2)
            result = result + torch.from_numpy(rounded.shift).to(result).reshape(-1, *trailing)
        return self._rounded(result, self._program.output_quantizer(name))

    def link(self, link: Link) -> torch.Tensor:
        operation, first, target = link.operation, link.variables[0], link.operation.target
        held = [self._holder.get(values) for values in link.variables]
        keeps_view = link.kind == "select" and operation.function not in operators.POOLS
        if keeps_view or not any(held) or not self._is_plain(*link.variables):
            return self._link_in_float(link)
        value: Held | None = None
        if isinstance(held[0], Convolution) and not held[0].relu:
            if link.kind == "affine" and (affine := self._affine(operation, first)):
                value = held[0].scaled(*affine)
            elif link.kind == "clamp" and _only_cuts_negatives(operation, self._program.output_quantizer(link.name)):
                value = replace(held[0], relu=True)
        elif link.kind == "clamp" and isinstance(held[0], Floats):
            quantizer = self._program.output_quantizer(link.name)
            if quantizer and not quantizer.zero_point and _only_cuts_negatives(operation, quantizer):
                value = held[0]
        if value is None:
            floats = {id(x): self._operand(link, index, held[index]) for index, x in enumerate(link.variables)}
            with torch.no_grad():
                value = Floats(operation.apart(floats))
        if target is not None and self._holder.get(target) is None:  # it may have views, which must see the change
            return self._deliver(link.name, value, target, at_once=True)
        shape = value.values.shape if isinstance(value, Floats) else first.shape
        return self._deliver(link.name, value, stand_in(shape, first) if target is None else target)

    def _link_in_float(self, link: Link) -> torch.Tensor:
        operation, target = link.operation, link.operation.target
        for values in link.variables:
            self._holder.fill(values)
        quantizer = self._program.output_quantizer(link.name)
        if link.kind == "select" or (
            quantizer is None and link.name not in self._program.wiring.placement.integer_nodes
        ):
            return operation()
        floats = {id(values): self._operand(link, index, None) for index, values in enumerate(link.variables)}
        result = self._rounded(operation.apart(floats), quantizer)
        return result if target is None else target.copy_(result)

    def _operand(self, link: Link, index: int, held: Held | None) -> torch.Tensor:
        values = link.variables[index]
        values = held.floats().to(values.dtype) if held else values
        if link.inputs[index] in self._program.wiring.placement.integer_outputs:
            return values
        return self._rounded(values, self._program.input_quantizer(link.name, index))

    def _deliver(self, name: str, value: Held, result: torch.Tensor, *, at_once: bool = False) -> torch.Tensor:
        quantizer = self._program.output_quantizer(name)
        self._holder.hold(result, quantized(value, quantizer) if quantizer else value)
        if at_once or name not in self._program.wiring.hidden:
            self._holder.fill(result)
        return result

    def _affine(self, operation: Operation, values: torch.Tensor) -> tuple[Any, Any] | None:
        with torch.no_grad():
            return operation.affine(values)

    def _rounded(self, values: torch.Tensor, quantizer: Quantizer | None) -> torch.Tensor:
        return fake_activation(values, quantizer.scale, quantizer.zero_point, shared=True) if quantizer else values

    def _is_plain(self, *tensors: torch.Tensor) -> bool:
        """Whether kernels that know no gradients, tracing or other devices can stand in."""
        with_gradients = torch.is_grad_enabled()
        return not self._is_traced and all(x.is_cpu and not (with_gradients and x.requires_grad) for x in tensors)


def _own_quantizer(values: torch.Tensor) -> Quantizer | None:
    """None if they have no finite range, so that NaN comes out as it would in float."""
    low, high = (values.amin().item(), values.amax().item()) if values.numel() else (math.nan, math.nan)
    return Quantizer.of(activation_grid(ACTIVATIONS, low, high)) if math.isfinite(low + high) else None


def _fits(product: Product) -> bool:
    """If not, torch's float function has the right answer, or the right error."""
    values, layout = product.input, product.layout
    if not values.is_floating_point() or not values.numel() or not values.dim():
        return False
    if product.form.kind == "linear":
        return values.shape[-1] == layout.matrix_shape[2]
    is_batch = values.dim() == len(layout.shape) and values.shape[1] == layout.shape[1] * layout.groups
    return is_batch and min(_positions(product)) > 0


def _are_rows(indices: torch.Tensor, rows: int) -> bool:
    if not indices.is_cpu or indices.is_floating_point() or not indices.numel():
        return False
    found: np.ndarray = indices.numpy()
    return bool(found.min() >= 0 and found.max() < rows)


def _positions(product: Product) -> list[int]:
    window = product.window
    assert not isinstance(window.padding, str)
    axes = zip(product.input.shape[2:], window.kernel, window.strides, window.dilations, window.padding, strict=True)
    return [(size + sum(sides) - gap * (kernel - 1) - 1) // stride + 1 for size, kernel, stride, gap, sides in axes]


def _convolved_shape(product: Product, kernel: Kernel) -> tuple[int, ...]:
    return len(product.input), kernel.outputs, *_positions(product)


def _only_cuts_negatives(clamp: Operation, quantizer: Quantizer | None) -> bool:
    """As far as the quantizer after it can tell."""
    high = clamp.clamp_bounds[1]
    return high is None or (quantizer is not None and (254.5 - quantizer.zero_point) * quantizer.scale < high)
