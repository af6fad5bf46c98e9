"""The pass that the ONNX exporter traces: a converted module's, in float, with markers for the ONNX writer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from featherweight.engine.backends.onnx.markers import DOMAIN, LAYER, QUANTIZER, MarkedLayer
from featherweight.engine.backends.torch.exporting.export_recurrent import gate_order
from featherweight.engine.backends.torch.integers.program import Program
from featherweight.engine.backends.torch.integers.rounded import Rounded
from featherweight.engine.backends.torch.walking import operators
from featherweight.engine.backends.torch.walking.attachment import Controller
from featherweight.engine.backends.torch.walking.operators import Operation, Product
from featherweight.engine.backends.torch.walking.walk import Link, Visit, Walk
from featherweight.engine.core.graph import Mode
from featherweight.engine.core.signature import Arrays


@dataclass
class Script:
    """What a real pass decided, since a traced one has no values to decide by."""

    program: Program
    decisions: dict[str, tuple[Mode, Rounded]] = field(default_factory=dict)
    links: set[str] = field(default_factory=set)
    constants: dict[tuple[Rounded, str], torch.Tensor] = field(default_factory=dict)
    marked: dict[str, list[MarkedLayer | None]] = field(default_factory=dict)

    def add(self, name: str, mode: Mode, rounded: Rounded) -> None:
        self.decisions[name] = mode, rounded
        if (rounded, "weights") not in self.constants:
            self.constants[rounded, "weights"] = rounded.dequantized(smoothed=True)
            if rounded.divisors is not None:
                self.constants[rounded, "factors"] = torch.from_numpy(1 / rounded.divisors)
            if rounded.shift is not None:
                trailing = (1,) * (len(rounded.layout.shape) - 2)
                self.constants[rounded, "shift"] = torch.from_numpy(rounded.shift.reshape(-1, *trailing))


class MarkingWalk(Walk):
    def __init__(self, controller: Controller, script: Script) -> None:
        super().__init__(controller)
        self._script, self._wiring = script, script.program.wiring

    def follows(self, name: str, inputs: tuple[str, ...]) -> bool:
        return name in self._script.links and self._wiring.inputs.get(name) == inputs

    def layer(self, visit: Visit, product: Product) -> torch.Tensor:
        script, values = self._script, product.input
        mode, rounded = script.decisions.get(visit.name, (None, None))
        if mode is None or rounded is None or rounded.layout != product.layout:
            return product(values, product.weight)
        if rounded.divisors is not None and product.form.kind == "linear":
            values = values * script.constants[rounded, "factors"]
        if mode == "static":
            values = self._quantized(values, self._wiring.input_quantizer(visit.name))
        script.marked[visit.name] = [MarkedLayer(visit.name, mode, _arrays(rounded))]
        result = product(_marker(LAYER, values, visit.name), script.constants[rounded, "weights"])
        if rounded.shift is not None:
            result = result + script.constants[rounded, "shift"]
        return self._quantized(result, self._wiring.output_quantizer(visit.name)) if mode == "static" else result

    def recurrent(self, visits: dict[int, Visit], operation: Operation) -> Any:
        script, names = self._script, [visit.name for visit in visits.values()]
        found = {key: script.decisions[x.name][1] for key, x in visits.items() if x.name in script.decisions}
        changed = {key: script.constants[rounded, "weights"] for key, rounded in found.items()}
        if operators.RECURRENT[operation.function].endswith("Cell"):
            for tensor, (key, visit) in zip(
                operation.tensors, visits.items(), strict=False
            ):  # the input, then the state
                if key in found and len(visits) == 2:
                    script.marked[visit.name] = [MarkedLayer(visit.name, "weight_only", _arrays(found[key]))]
                    changed[id(tensor)] = _marker(LAYER, tensor, visit.name)
        elif each := _matrices_per_layer(operation, len(names)):
            order = gate_order(operation.function)
            stacks = (names[start : start + each] for start in range(0, len(names), each))
            script.marked[names[0]] = [_stacked(stack, script.decisions, order) for stack in stacks]
            changed[id(operation.args[0])] = _marker(LAYER, operation.args[0], names[0])
        return operation.with_tensors(lambda tensor: changed.get(id(tensor), tensor))()

    def link(self, link: Link) -> torch.Tensor:
        if link.name not in self._wiring.placement.integer_nodes and not self._wiring.output_quantizer(link.name):
            return link.operation()
        inputs = {
            id(link.variables[index]): self._quantized(link.variables[index], quantizer)
            for index, quantizer in self._wiring.float_inputs(link.name)
        }
        result = self._quantized(link.operation.apart(inputs), self._wiring.output_quantizer(link.name))
        return result if link.operation.target is None else link.operation.target.copy_(result)

    def _quantized(self, values: torch.Tensor, name: str | None) -> torch.Tensor:
        return _marker(QUANTIZER, values, name) if name and name in self._script.program.quantizers else values


def _matrices_per_layer(operation: Operation, matrices: int) -> int | None:
    """None for what the exporter refuses: a packed sequence, whose arguments differ, or a projection."""
    has_biases, layers, _, _, bidirectional = operation.args[3:8]
    each = 4 if bidirectional else 2
    return each if isinstance(has_biases, bool) and matrices == layers * each else None


def _marker(kind: str, values: torch.Tensor, name: str) -> torch.Tensor:
    return torch.onnx.ops.symbolic(
        f"{DOMAIN}::{kind}", (values,), {"name": name}, dtype=values.dtype, shape=values.shape, version=1
    )


def _arrays(rounded: Rounded) -> Arrays:
    grid = rounded.grid
    return {"integers": rounded.integers, "scale": grid.scale, "zero_point": grid.zero_point}


def _stacked(
    names: list[str], decisions: Mapping[str, tuple[Mode, Rounded]], order: tuple[int, ...]
) -> MarkedLayer | None:
    """One layer's matrices, for the input and the state in each direction, laid out as ONNX's node has them."""
    if not all(name in decisions for name in names):
        return None
    parts = [_arrays(decisions[name][1]) for name in names]
    if len({part["integers"].dtype for part in parts}) > 1:
        return None

    def joined(key: str) -> np.ndarray:
        matrices = [np.broadcast_to(part[key], part["integers"].shape)[0] for part in parts]
        gap = ((0, 0), (0, matrices[0].shape[1] % 2))
        padded = (np.pad(x, gap, "edge" if key == "scale" else "constant") for x in matrices[0::2])
        rows = np.stack([np.hstack(pair) for pair in zip(padded, matrices[1::2], strict=True)])
        return rows.reshape(len(rows), len(order), -1, rows.shape[-1])[:, order].reshape(rows.shape)

    mode: Mode = "dynamic" if all(decisions[name][0] == "dynamic" for name in names) else "weight_only"
    return MarkedLayer(names[0].replace("weight_ih_", ""), mode, {key: joined(key) for key in parts[0]})
