"""The float copy of a network that MindSpore's exporter is given, with marks for the ONNX writer."""

from __future__ import annotations

from typing import Any

import numpy as np
from mindspore import nn

from featherweight.engine.backends.mindspore.cloning import array, clone
from featherweight.engine.backends.mindspore.exporting.stand_ins import Mark, MarkedProduct, pool_for
from featherweight.engine.backends.mindspore.integers import FixedQuantizer, Fused, IntegerLayer
from featherweight.engine.backends.mindspore.operators import to_matrix
from featherweight.engine.backends.mindspore.simulating.network import QuantizedNetwork
from featherweight.engine.backends.mindspore.simulating.simulation import cells_of
from featherweight.engine.backends.mindspore.simulating.wrapper import QuantizeWrapperCell, SameQuantizer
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
        changes |= {cell: pool for cell in cells_of(network, nn.Cell) if (pool := pool_for(cell, (), {}, self._mark))}
        for wrapper in cells_of(network, QuantizeWrapperCell):
            if isinstance(fused := wrapper._handler, Fused):
                changes[fused] = Fused(self._product(fused.layer, wrapper.source), fused.batchnorm, fused.activation)
        self.network = clone(network, changes.items())
        for inner in cells_of(self.network, QuantizedNetwork):
            for name, (args, kwargs) in inner.calls.items():
                target = getattr(inner, name)
                if isinstance(target, SameQuantizer):
                    vars(inner)[name] = self._quantized(target.label)
                elif pool := pool_for(target, args, kwargs, self._mark):
                    vars(inner)[name] = pool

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
