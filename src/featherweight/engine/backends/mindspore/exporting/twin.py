"""The float copy of a network that MindSpore's exporter is given, with marks for the ONNX writer."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from mindspore import nn

from featherweight.engine.backends.mindspore.cloning import array, clone
from featherweight.engine.backends.mindspore.exporting.lacking import stand_in_for
from featherweight.engine.backends.mindspore.exporting.marks import Mark, MarkedProduct
from featherweight.engine.backends.mindspore.following.tracing import follow
from featherweight.engine.backends.mindspore.integers import FixedQuantizer, Fused, IntegerLayer
from featherweight.engine.backends.mindspore.operators import to_matrix
from featherweight.engine.backends.mindspore.simulating.network import QuantizedNetwork, network_of
from featherweight.engine.backends.mindspore.simulating.simulation import cells_of
from featherweight.engine.backends.mindspore.simulating.wrapper import QuantizeWrapperCell, SameQuantizer
from featherweight.engine.backends.mindspore.whole import HANDLER
from featherweight.engine.backends.onnx.markers import DOMAIN, LAYER, QUANTIZER, MarkedLayer


class Twin:
    """`marks` has, by the name of each mark's parameter, the operator and the attributes that it stands for."""

    def __init__(self, network: nn.Cell, *, integers: bool) -> None:
        self.marks: dict[str, tuple[str, dict[str, Any]]] = {}
        self.layers: dict[str, list[MarkedLayer]] = {}
        fixed = cells_of(network, FixedQuantizer)
        self.quantizers = {cell.label: cell.quantizer() for cell in fixed} if integers else {}
        self._integers = integers
        changes = {cell: self._quantized(cell.label) for cell in fixed}
        changes |= {cell: new for cell in cells_of(network, nn.Cell) if (new := stand_in_for(cell, (), {}, self._mark))}
        for wrapper in cells_of(network, QuantizeWrapperCell):
            if isinstance(fused := wrapper._handler, Fused):
                product, activation = self._product(fused.layer, wrapper.source), fused.activation
                if activation is not None:
                    activation = self._exportable(activation, (), {})
                changes[fused] = Fused(product, fused.batchnorm, activation)
        network = clone(network, changes.items())
        for inner in cells_of(network, QuantizedNetwork):
            if not inner.is_followed:
                inner.insert_child_to_cell(HANDLER, self._exportable(inner._handler, (), {}))
            for name, (args, kwargs) in inner.calls.items():
                vars(inner)[name] = self._exportable(getattr(inner, name), args, kwargs)
        self.network = self._exportable(network, (), {})

    def _exportable(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(target, SameQuantizer):
            return self._quantized(target.label)
        if stand_in := stand_in_for(target, args, kwargs, self._mark):
            return stand_in
        # A function can be replaced only in a program. A float network has none yet, nor a cell that branches on mode.
        program = follow(target, fixes_mode=True)[0] if isinstance(target, nn.Cell) else None
        if program is None:
            return target
        found = {step: stand_in_for(step.target, step.args, step.kwargs, self._mark) for step in program.steps}
        steps = tuple(replace(step, target=new) if new else step for step, new in found.items())
        return network_of(target, replace(program, steps=steps), ()) if any(found.values()) else target

    def _product(self, layer: IntegerLayer, source: str | None) -> MarkedProduct:
        name, marks = f"{layer.path or 'layer'}#{len(self.layers)}", []
        integers = to_matrix(array(layer.integers), layer.groups)
        arrays = {"integers": integers, "scale": array(layer.scale).reshape(layer.groups, -1, 1)}
        arrays["zero_point"] = np.zeros((1, 1, 1), np.int8)
        is_static = source in self.quantizers
        self.layers[name] = [MarkedLayer(layer.path or "layer", "static" if is_static else "weight_only", arrays)]
        if is_static:
            marks.append(self._quantized(source))
        if self._integers:
            marks.append(self._mark(f"{DOMAIN}.{LAYER}", {"name": name}))
        return MarkedProduct(layer, f"{name}.weight", marks)

    def _quantized(self, label: str | None) -> nn.Cell:
        return self._mark(f"{DOMAIN}.{QUANTIZER}", {"name": label}) if label in self.quantizers else nn.Identity()

    def _mark(self, operator: str, attributes: dict[str, Any]) -> Mark:
        name = f"{DOMAIN}_mark_{len(self.marks)}"
        self.marks[name] = operator, attributes
        return Mark(name)
