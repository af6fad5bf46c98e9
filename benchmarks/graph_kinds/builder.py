"""Collects the nodes and constants of one graph, in the spelling that its opset wants."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# The first opset in which each attribute is an input.
_INPUT_SINCE = {"Squeeze": 13, "Unsqueeze": 13, "ReduceSum": 13, "Split": 13, "ReduceMean": 18, "Slice": 10, "Pad": 11}


@dataclass(frozen=True)
class Flow:
    """A tensor of [batch, step, width], with values of about unit size."""

    name: str
    width: int


@dataclass
class Settings:
    """What the graphs of one model share."""

    rng: np.random.Generator
    opset: int
    dtype: type
    constant_nodes: bool = False
    numbers: itertools.count[int] = field(default_factory=itertools.count)
    initializers: list[onnx.TensorProto] = field(default_factory=list)
    functions: list[onnx.FunctionProto] = field(default_factory=list)
    inputs: dict[str, tuple[type, tuple[int | str, ...]]] = field(default_factory=dict)
    outputs: list[onnx.ValueInfoProto] = field(default_factory=list)
    kinds: list[str] = field(default_factory=list)
    float_kernels: int = 0
    """How many layers may be left without an integer kernel."""


class Builder:
    def __init__(self, settings: Settings, depth: int = 0, *, is_closed: bool = False) -> None:
        """A builder that `is_closed` makes a function's body, which can read nothing from outside."""
        self.settings, self.depth, self.is_closed = settings, depth, is_closed
        self.rng, self.opset, self.dtype = settings.rng, settings.opset, settings.dtype
        self.nodes: list[onnx.NodeProto] = []
        self.in_scan = self.in_branch = False
        self.is_observed = True
        """Whether its convolutions can get ranges: a row must come by, and a Scan's passes must be alike."""
        self.initializers = [] if depth and self.chance() else settings.initializers

    def inner(self, *, is_closed: bool = False) -> Builder:
        body = Builder(self.settings, self.depth + 1, is_closed=is_closed or self.is_closed)
        body.in_scan, body.in_branch, body.is_observed = self.in_scan, self.in_branch, self.is_observed
        return body

    def pick(self, *options: Any) -> Any:
        return options[self.rng.integers(len(options))]

    def chance(self, probability: float = 0.5) -> bool:
        return bool(self.rng.random() < probability)

    def width(self) -> int:
        return int(self.pick(24, 32, 33, 48, 64))

    def name(self) -> str:
        return f"t{next(self.settings.numbers)}"

    def constant(self, values: Any, dtype: type | None = None) -> str:
        tensor = numpy_helper.from_array(np.asarray(values, dtype or self.dtype), self.name())
        if self.settings.constant_nodes or self.is_closed:
            self.nodes.append(helper.make_node("Constant", [], [tensor.name], value=tensor))
        else:
            self.initializers.append(tensor)
        return str(tensor.name)

    def integers(self, values: Any) -> str:
        return self.constant(values, np.int64)

    def normal(self, *shape: int, fan_in: float) -> np.ndarray:
        return self.rng.normal(0, fan_in**-0.5, shape)

    def weights(self, *shape: int, fan_in: float) -> str:
        """Sometimes behind nodes that an exporter did not fold."""
        values = self.normal(*shape, fan_in=fan_in)
        match self.pick(*["plain"] * 6, "turned", "flat", "half", "copied"):
            case "turned":
                return self.op("Transpose", self.constant(values.T))
            case "flat":
                return self.reshape(self.constant(values.ravel()), *shape)
            case "half":
                return self.cast(self.constant(values, np.float16))
            case "copied":
                return self.op("Identity", self.constant(values))
        return self.constant(values)

    def bias(self, *shape: int) -> str:
        return self.constant(self.normal(*shape, fan_in=100))

    def many(self, operator: str, *inputs: str, outputs: int, **attributes: Any) -> list[str]:
        domain, _, operator = operator.rpartition(".")
        names = [self.name() for _ in range(outputs)]
        self.nodes.append(
            helper.make_node(operator, inputs, names, f"{operator}_{names[0]}", None, domain, **attributes)
        )
        return names

    def op(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.many(operator, *inputs, outputs=1, **attributes)[0]

    def listed(self, operator: str, source: str, *, outputs: int = 1, other: Any = None, **lists: Sequence[int]) -> Any:
        """For an operator whose lists of integers were attributes once, and are inputs now."""
        if self.opset >= _INPUT_SINCE[operator]:
            names = self.many(operator, source, *map(self.integers, lists.values()), outputs=outputs, **other or {})
        else:
            names = self.many(operator, source, outputs=outputs, **lists, **other or {})
        return names if outputs > 1 else names[0]

    def reshape(self, source: str, *shape: int) -> str:
        return self.op("Reshape", source, self.integers(shape))

    def turn(self, source: str, *order: int) -> str:
        return self.op("Transpose", source, perm=order)

    def cast(self, source: str, dtype: type | None = None) -> str:
        return self.op("Cast", source, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype)))

    def dense(self, source: str, depth: int, width: int) -> str:
        product = self.op("MatMul", source, self.weights(depth, width, fan_in=depth))
        return self.op("Add", product, self.bias(width)) if self.chance() else product

    def info(self, name: str, *shape: int | str | None, dtype: type | None = None) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype)), shape
        )

    def graph(self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]) -> onnx.GraphProto:
        own = not self.depth or self.initializers is not self.settings.initializers
        return helper.make_graph(self.nodes, self.name(), inputs, outputs, self.initializers if own else [])
