"""Writes a plan as a symbol of MXNet's integer operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from featherweight.engine.backends.mxnet import kernels
from featherweight.engine.backends.mxnet.describe import Unit, in_order, is_identity, role_of
from featherweight.engine.backends.mxnet.draft import ALIAS, RESULT, SHIFT, Draft, Span
from featherweight.engine.backends.mxnet.network import Network, Op
from featherweight.engine.core.graph import Graph, Role
from featherweight.engine.core.placement import place
from featherweight.engine.core.plan import Plan, Quantizer
from featherweight.engine.core.signature import Arrays

_STEPS = 255


class Writer:
    def __init__(
        self,
        network: Network,
        units: dict[str, Unit],
        graph: Graph,
        plan: Plan,
        arrays: Callable[[str], Arrays],
        headroom: bool,
    ) -> None:
        """`arrays` gives a layer's integers. With `headroom`, unsigned activations use half of their range."""
        self._units, self._graph, self._plan, self._arrays, self._headroom = units, graph, plan, arrays, headroom
        self._static = {name for name in units if plan.recipe.mode(name) == "static"}
        self._placement = place(graph, self._static)
        self._draft = Draft(network, self._span)
        self._adders = {unit.addend: unit for unit in units.values() if unit.addend and self._adds_integers(unit)}
        self._shifts: dict[str, float] = {}

    def write(self) -> Network:
        for step in in_order(self._draft.source, self._units):
            for op in self._unit(step) if isinstance(step, Unit) else [step]:
                self._operator(op)
        return self._draft.finished()

    def _unit(self, unit: Unit) -> list[Op]:
        """Writes its integer kernel, if it gets one. Returns what remains to be written."""
        name, draft, mode = unit.layer.name, self._draft, self._plan.recipe.mode(unit.layer.name)
        notes = {RESULT: unit.result, ALIAS: "".join(self._graph.layers[name].source_names[1:])}
        unit = replace(unit, layer=replace(unit.layer, attrs={**unit.layer.attrs, **notes}))
        if mode == "float":
            return kernels.in_float(unit)
        arrays = self._arrays(name)
        if mode == "weight_only":
            return kernels.in_float(kernels.with_bias(draft, kernels.with_integer_weights(draft, unit, arrays), arrays))
        if unit.layer.op == "FullyConnected":
            return self._product(kernels.with_bias(draft, unit, arrays), arrays)
        return self._convolution(kernels.with_rounded_weights(draft, unit, arrays), arrays)

    def _product(self, unit: Unit, arrays: Arrays) -> list[Op]:
        draft, source = self._draft, self._draft.in_integers(unit.layer.inputs[0])
        if source.signed and self._headroom:
            kernels.narrow_product(draft, unit, arrays, source)
            return unit.ops[1:]
        activation = kernels.relu(unit.clamp.name) if unit.clamp and unit.clamp.op != "clip" else None
        unit = kernels.with_rounded_weights(draft, unit, arrays)
        op = kernels.fused(unit, source.data, activation)
        op = replace(op, inputs=op.inputs + source.limits)
        attrs = {**op.attrs, "quantized": "true", "channel_wise_quantize": "true"}
        readers = draft.source.readers.get(op.name, [])
        if op.name not in draft.source.outputs and all(reader.name in self._static for reader in readers):
            span = replace(self._span(op.name), signed=activation is None)
            draft.add_integers(op.name, replace(op, attrs=attrs | span.attrs), span.signed)
        else:
            draft.add(replace(op, attrs=attrs | {"enable_float_output": "true"}))
        return [unit.clamp] if unit.clamp and not activation else []

    def _convolution(self, unit: Unit, arrays: Arrays) -> list[Op]:
        """A kernel adds in its addend's buffer, which keeps its type. So the addend and the sum must have one sign."""
        if unit.sum is None:
            self._convolve(unit, arrays, unit.result, *self._output_of(unit))
            return []
        if self._adds_integers(unit) and unit.addend:
            span, signed_addend = self._span(unit.result, unit.clamp), self._draft.in_integers(unit.addend).signed
            if span.signed == signed_addend:
                self._convolve(unit, arrays, unit.result, span, -self._shifts.get(unit.addend, 0.0), unit.addend)
                return []
            if signed_addend:  # which has other readers, so it could not be shifted
                self._convolve(unit, arrays, unit.sum.name, replace(span, signed=True), 0.0, unit.addend)
                return [unit.clamp] if unit.clamp else []
        self._convolve(unit, arrays, unit.output, self._span(unit.output))
        return [op for op in (unit.sum, unit.clamp) if op]

    def _output_of(self, unit: Unit) -> tuple[Span, float]:
        """Its span and its shift. An addend that only the sum reads takes the sum's sign.

        It becomes unsigned by a shift, which the adding layer's bias takes off again: a zero point at no cost.
        """
        span, adder = self._span(unit.result, unit.clamp), self._adders.get(unit.result)
        if adder is None or unit.clamp or unit.leaky or self._draft.source.sole_reader(unit.result) is None:
            return span, 0.0
        if self._span(adder.result, adder.clamp).signed:
            return replace(span, signed=True), 0.0
        quantizer = self._quantizer(unit.result)
        self._shifts[unit.result] = quantizer.zero_point * quantizer.scale
        return Span(_STEPS * quantizer.scale, False), self._shifts[unit.result]

    def _convolve(
        self, unit: Unit, arrays: Arrays, tensor: str, span: Span, shift: float = 0.0, addend: str | None = None
    ) -> None:
        draft = self._draft
        source, added = draft.in_integers(unit.layer.inputs[0]), draft.integers[addend] if addend else None
        # A ReLU is what makes the output unsigned, and the span's end does the rest of a clip.
        activation = unit.leaky if span.signed else kernels.relu(f"{tensor}_clamp")
        op = kernels.fused(
            kernels.with_bias(draft, unit, arrays, shift), source.data, activation, added.data if added else None
        )
        attrs = {**op.attrs, **span.attrs, "quantized": "true"} | ({SHIFT: repr(shift)} if shift > 0 else {})
        inputs = op.inputs + source.limits + (added.limits if added else ())
        draft.add_integers(tensor, replace(op, inputs=inputs, attrs=attrs), span.signed)

    def _operator(self, op: Op) -> None:
        draft = self._draft
        follows_integers = (
            op.inputs and op.inputs[0] in draft.integers and op.inputs[0] not in self._placement.quantizer
        )
        if op.name in self._placement.integer_nodes and self._link(op):
            return
        if follows_integers and self._clamp(op):
            return
        draft.add(replace(op, inputs=tuple(map(draft.in_float, op.inputs))))

    def _link(self, op: Op) -> bool:
        """Writes an operator between two integer layers, if MXNet has a sound integer form of it."""
        if op.op == "Pooling" and not _pools_integers(op):
            return False
        draft = self._draft
        sources = [draft.in_integers(tensor) for tensor in op.inputs]
        signed = any(source.signed for source in sources)
        inputs = *(source.data for source in sources), *(limit for source in sources for limit in source.limits)
        if is_identity(op):
            draft.set_integers(op.name, sources[0])
        elif op.op in ("Flatten", "Reshape"):
            node = draft.add_new(replace(op, name=f"quantized_{op.name}", inputs=inputs[:1]))
            draft.set_integers(op.name, replace(sources[0], data=node))
        else:
            attrs = op.attrs
            if op.op == "elemwise_add":
                clamp = None if op.name in self._placement.quantizer else draft.source.sole_reader(op.name)
                attrs = replace(self._span(clamp.name if clamp else op.name, clamp), signed=signed).attrs
            draft.add_integers(op.name, Op("", f"_contrib_quantized_{op.op.lower()}", inputs, attrs), signed)
        return True

    def _clamp(self, op: Op) -> bool:
        """After a sum, whose span already ends where a clip does."""
        source, before = self._draft.integers[op.inputs[0]], self._draft.source.ops[op.inputs[0]]
        if role_of(op) is not Role.CLAMP or op.name not in self._placement.integer_outputs:
            return False
        if op.op == "clip" and before.op != "elemwise_add":
            return False
        if source.signed:
            clamp = Op("", "_contrib_quantized_act", (source.data, *source.limits), {"act_type": "relu"})
            self._draft.add_integers(op.name, clamp, True)
        else:
            self._draft.set_integers(op.name, source)
        return True

    def _adds_integers(self, unit: Unit) -> bool:
        return unit.layer.name in self._static and bool(unit.sum and unit.sum.name in self._placement.integer_nodes)

    def _quantizer(self, tensor: str) -> Quantizer:
        return self._plan.activations[self._placement.quantizer[tensor]].with_sign(False)

    def _span(self, tensor: str, clamp: Op | None = None) -> Span:
        """The least that covers the plan's quantizer."""
        quantizer = self._quantizer(tensor)
        if quantizer.zero_point:
            return Span(max(quantizer.zero_point, _STEPS - quantizer.zero_point) * quantizer.scale, True)
        ceiling = float(clamp.attrs["a_max"]) if clamp and clamp.op == "clip" else math.inf
        return Span(min(_STEPS * quantizer.scale * (2 if self._headroom else 1), ceiling), False)


def _pools_integers(op: Op) -> bool:
    """The integer operator keeps its input's range, which is far too wide for the mean of a whole image."""
    if op.flag("global_pool") or len(op.integers("kernel")) < 2:
        return False
    return op.attrs.get("pooling_convention", "valid") == "valid" or op.attrs.get("pool_type", "max") == "max"
