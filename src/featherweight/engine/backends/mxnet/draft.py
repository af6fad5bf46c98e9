"""A quantized network while it is written: each tensor of the float one exists in float, in integers, or in both."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from featherweight.engine.backends.mxnet.network import VARIABLE, Network, Op, unused_name

# Attributes that tie a written model to the float one. MXNet keeps and ignores names of this form.
SOURCE = "__source__"
"""On a variable: the parameter that it is a copy of. On an operator: the tensor that it computes."""
SHIFT = "__shift__"
"""What has been added to a parameter, or to an output."""
SCALES = "__scales__"
"""On integer weights: the parameter that holds their scales."""
DIVISORS = "__divisors__"
"""On smoothed weights: the parameter that they were multiplied by, and that their input is divided by."""
RESULT, ALIAS = "__result__", "__alias__"
"""On a layer: the last tensor of its unit, and its name in MXNet's own quantizer."""


@dataclass(frozen=True)
class Span:
    """MXNet has no zero points: uint8 covers 0 to `reach`, and int8 as much on either side of 0."""

    reach: float
    signed: bool

    @property
    def attrs(self) -> dict[str, str]:
        return {"min_calib_range": f"{-self.reach if self.signed else 0:.9g}", "max_calib_range": f"{self.reach:.9g}"}


@dataclass(frozen=True)
class Integers:
    data: str
    limits: tuple[str, str]
    """The tensors that hold its least and greatest real value."""
    signed: bool

    @classmethod
    def out_of(cls, node: str, signed: bool) -> Integers:
        return cls(node, (f"{node}:1", f"{node}:2"), signed)


class Draft:
    def __init__(self, source: Network, span_of: Callable[[str], Span]) -> None:
        self.source, self.span_of = source, span_of
        self.integers: dict[str, Integers] = {}
        self._ops = {name: op for name, op in source.ops.items() if op.op == VARIABLE}
        self._params, self._pending = dict(source.params), set[str]()

    def add(self, op: Op) -> str:
        """An operator that computes a tensor of the float network in float, under that tensor's name."""
        self._ops[op.name] = op
        return op.name

    def add_new(self, op: Op) -> str:
        return self.add(replace(op, name=unused_name(op.name, self._ops.keys() | self.source.ops.keys())))

    def add_integers(self, tensor: str, op: Op, signed: bool) -> None:
        """An operator whose outputs are the tensor in integers, and its limits."""
        node = self.add_new(replace(op, name=f"quantized_{tensor}", attrs={**op.attrs, SOURCE: tensor}))
        self.set_integers(tensor, Integers.out_of(node, signed))

    def set_integers(self, tensor: str, integers: Integers) -> None:
        self.integers[tensor] = integers
        self._pending.add(tensor)

    def in_float(self, tensor: str) -> str:
        if tensor in self._pending:
            self._pending.remove(tensor)
            self.add(Op(tensor, "_contrib_dequantize", (self.integers[tensor].data, *self.integers[tensor].limits)))
        return tensor

    def in_integers(self, tensor: str) -> Integers:
        if tensor not in self.integers:
            span = self.span_of(tensor)
            attrs = span.attrs | {"out_type": "int8" if span.signed else "uint8"}
            node = self.add_new(Op(f"{tensor.replace(':', '_')}_quantize", "_contrib_quantize_v2", (tensor,), attrs))
            self.integers[tensor] = Integers.out_of(node, span.signed)
        return self.integers[tensor]

    def new_parameter(self, name: str, values: np.ndarray, attrs: dict[str, str] | None = None) -> str:
        name = self.add_new(Op(name, VARIABLE, attrs=attrs or {}))
        self._params[name] = values
        return name

    def changed_parameter(self, name: str, values: np.ndarray, attrs: dict[str, str] | None = None) -> str:
        """Under its own name, unless it has another reader."""
        attrs = {**self._ops[name].attrs, **(attrs or {})}
        if self.source.sole_reader(name) is None:
            return self.new_parameter(name, values, {SOURCE: name} | attrs)
        self._ops[name], self._params[name] = replace(self._ops[name], attrs=attrs), values
        return name

    def finished(self) -> Network:
        outputs = [self.in_float(tensor) for tensor in self.source.outputs]
        return Network.of(self._ops.values(), outputs, self._params, self.source.inputs)
