"""Runs a normalized ONNX graph in torch, node by node, with its layers open to training."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from featherweight.engine.backends.onnx.edit import array, is_constant, name_of, op, operand
from featherweight.engine.backends.onnx.weights import bias_of
from featherweight.engine.backends.torch.tutoring.arithmetic import ARITHMETIC
from featherweight.engine.backends.torch.tutoring.movement import MOVEMENT
from featherweight.engine.backends.torch.tutoring.products import Product, linear
from featherweight.engine.backends.torch.tutoring.windows import WINDOWS
from featherweight.engine.core.plan import Plan
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.core.roles import Format
from featherweight.engine.core.signature import Arrays
from featherweight.engine.core.store import TensorStore
from featherweight.engine.core.tuition import NotTrainable

OPERATORS = ARITHMETIC | MOVEMENT | WINDOWS
Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class _Step:
    operator: str
    function: Callable[..., Any]
    inputs: tuple[str, ...]
    """An input that is left out has no name."""
    outputs: tuple[str, ...]


class Network:
    def __init__(self, model: Format, store: TensorStore, device: torch.device) -> None:
        artifact = model.write(Plan("", "", Recipe(), (), {}, {}), store, standalone=False)
        try:
            nodes = list(ir.load(artifact.path).graph)
        finally:
            artifact.delete()
        if lacking := sorted({op(node) for node in nodes} - OPERATORS.keys()):
            raise NotTrainable(f"the model has operators that cannot be trained through: {', '.join(lacking)}")
        self.graph, self.device = model.graph, device
        self.products: dict[str, Product] = {}
        """The layers that can be given new weights. Embeddings and norms are constants."""
        self._constants: dict[str, Tensor | None] = {"": None}
        layers = {node: layer for node in nodes if (layer := self.graph.layers.get(name_of(node))) and layer.observable}
        bias_adds = {bias_of(node)[1] for node in layers}
        self._steps: list[_Step] = []
        for node in nodes:
            if node in layers:
                compute = bound(node, self.tensor) if op(node) == "Conv" else linear
                self.products[name_of(node)] = product = Product(layers[node], compute, device)
                ends = (name_of(operand(node, 0)),), (name_of(bias_of(node)[1].outputs[0]),)
                self._steps.append(_Step(op(node), product, *ends))
            elif node not in bias_adds:
                self._constants |= {name_of(x): self.tensor(array(x)) for x in node.inputs if x and is_constant(x)}
                self._steps.append(_Step(op(node), bound(node, self.tensor), _names(node.inputs), _names(node.outputs)))
        self._last_reader = {name: step for step in self._steps for name in step.inputs}

    def run(self, inputs: Arrays, wanted: Collection[str]) -> Tensors:
        """Those of the wanted tensors that the graph has."""
        values: dict[str, Any] = self._constants | {name: self.tensor(x) for name, x in inputs.items()}
        for step in self._steps:
            try:
                results = step.function(*(values[name] for name in step.inputs))
            except (RuntimeError, TypeError, ValueError, LookupError) as error:
                raise NotTrainable(f"the model's {step.operator} fails in torch ({error})") from error
            results = results if isinstance(results, tuple) else (results,)
            values.update(pair for pair in zip(step.outputs, results, strict=False) if pair[0])
            for name in step.inputs:
                if self._last_reader[name] is step and name not in wanted:
                    values.pop(name, None)
        return {name: values[name] for name in wanted if name in values}

    def tensor(self, values: np.ndarray) -> Tensor:
        try:
            return torch.from_numpy(np.require(values, requirements=["C", "W"])).to(self.device)
        except TypeError as error:
            raise NotTrainable(f"the model has values of type {values.dtype}, which torch lacks") from error


def bound(node: ir.Node, tensor: Callable[[np.ndarray], Tensor]) -> Callable[..., Any]:
    """The node as a function of its inputs."""
    given = {
        name: tensor(x.value.numpy()) if x.type == ir.AttributeType.TENSOR else x.value
        for name, x in node.attributes.items()
    }
    if op(node) == "Split":
        given["num_outputs"] = len(node.outputs)
    return partial(OPERATORS[op(node)], **given)


def _names(values: Collection[ir.Value | None]) -> tuple[str, ...]:
    return tuple((value.name or "") if value else "" for value in values)
