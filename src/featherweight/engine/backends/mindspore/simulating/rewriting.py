"""Fuses a program's layers, and puts one quantizer on each tensor that the placement rule names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from mindspore import nn

from featherweight.engine.backends.mindspore.following.program import Program, Ref, Step, mapped
from featherweight.engine.backends.mindspore.operators import is_batchnorm
from featherweight.engine.backends.mindspore.simulating.batchnorm import FreezingBatchNorm
from featherweight.engine.backends.mindspore.simulating.layers import class_for
from featherweight.engine.backends.mindspore.simulating.quantizers import (
    SimulatedFakeQuantizerPerLayer,
    SimulatedWeightQuantizer,
)
from featherweight.engine.backends.mindspore.simulating.settings import Settings
from featherweight.engine.backends.mindspore.simulating.wiring import Site, wire
from featherweight.engine.backends.mindspore.simulating.wrapper import QuantizeWrapperCell, SameQuantizer
from featherweight.engine.core.placement import place
from featherweight.engine.core.scheme import ACTIVATIONS
from featherweight.engine.core.target import resolve_target


class Rewriting:
    """`program` is the result, and `cells` are its new targets. `scope` makes the quantizers' labels unique."""

    def __init__(self, program: Program, paths: Mapping[nn.Cell, str], settings: Settings, scope: str) -> None:
        self._settings, self._scope = settings, scope
        graph, sites = wire(program, paths)
        self._choices = {name: settings.choose(layer) for name, layer in graph.layers.items()}
        self._static = {name for name, choice in self._choices.items() if choice.mode == "static"}
        self._placement = placement = place(graph, self._static)
        self._symmetric = {
            placement.quantizer[graph.layers[name].input]
            for name in self._static
            if self._choices[name].symmetric_input
        }
        self._readers = {
            tensor: [node.name for node in graph.readers[tensor] if node.name in placement.integer_nodes]
            for tensor in placement.quantizer
            if tensor not in placement.integer_outputs
        }
        self.cells: list[nn.Cell] = []
        self._steps: list[Step] = []
        self._rounded: dict[Ref, Ref] = {}
        self._fused: dict[Ref, Ref] = {}
        for step in program.steps:
            if step.output not in self._fused:
                site = sites.get(step.output.name)
                self._add(step, site if site and self._choices[step.output.name].mode != "float" else None)
        # What was fused away is read from the fused cell. A read of its size may have come before the last part.
        steps = tuple(step.reading(self._fused) for step in self._steps)
        result = mapped(program.result, lambda x: self._fused.get(x, x) if isinstance(x, Ref) else x)
        self.program = replace(program, steps=steps, result=result)

    def _add(self, step: Step, site: Site | None) -> None:
        name, tensor = step.output.name, step.output.name
        if site:
            wrapper, tensor = self._layer(site)
            step = Step(step.output, wrapper, (step.only_argument,))
        elif is_batchnorm(step.target):
            freeze_bn = self._settings.schedule.freeze_batchnorm_after
            step = Step(step.output, FreezingBatchNorm(step.target, freeze_bn), (step.only_argument,))
        if name in self._placement.integer_nodes:
            step = self._with_rounded_inputs(step)
        owner = self._placement.quantizer[tensor] if tensor in self._placement.integer_outputs else None
        after = None
        if owner == tensor and isinstance(step.target, nn.Cell) and isinstance(step.only_argument, Ref):
            wrapper = step.target if site else QuantizeWrapperCell(step.target)
            wrapper._output_quantizer = self._quantizer(tensor)
            step = Step(step.output, wrapper, (step.only_argument,))
        elif owner:
            after = self._quantizer(tensor) if owner == tensor else SameQuantizer(self._label(owner))
        self._append(step)
        if after:
            self._append(Step(step.output, after, (step.output,)))

    def _append(self, step: Step) -> None:
        self._steps.append(step)
        if isinstance(step.target, QuantizeWrapperCell | FreezingBatchNorm | SimulatedFakeQuantizerPerLayer):
            self.cells.append(step.target)

    def _with_rounded_inputs(self, step: Step) -> Step:
        """Float tensors that it needs as integers. Their other readers keep them exact."""
        for ref in dict.fromkeys(step.inputs):
            if ref.name not in self._readers or ref in self._rounded:
                continue
            if self._readers[ref.name] == [step.output.name] and step.output.name in self._static:
                step.target._input_quantizer = self._quantizer(ref.name)
            else:
                self._rounded[ref] = Ref(f"{ref.name}:rounded")
                self._append(Step(self._rounded[ref], self._quantizer(ref.name), (ref,)))
        return step.reading(self._rounded)

    def _layer(self, site: Site) -> tuple[QuantizeWrapperCell, str]:
        """Also the name, in the graph, of the tensor that the cell ends with."""
        settings, layer, name = self._settings, site.step.target, site.step.output.name
        batchnorm, relu = (site.batchnorm, site.relu) if settings.fuses else (None, None)
        scheme, is_static = self._choices[name].weights, name in self._static
        reaches_kernel = is_static and not site.layer.is_depthwise
        limit_pairs = resolve_target(None).limits_pairs(scheme, reaches_kernel)
        schedule = replace(settings.schedule, delay=settings.weight_delay)
        quantizer = SimulatedWeightQuantizer(scheme, schedule, settings.ema, layer.out_channels, limit_pairs)
        kind = class_for(layer, batchnorm and batchnorm.target, settings.fold)
        cell = kind(layer, site.layer.name, quantizer, reaches_kernel)
        if batchnorm:
            cell.hold(batchnorm.target, schedule.freeze_batchnorm_after)
        activation = nn.ReLU() if relu else getattr(layer, "activation", None)
        if activation is not None:
            cell.activation = activation
        self._fused |= {part.output: site.step.output for part in (batchnorm, relu) if part}
        source = self._label(self._placement.quantizer[site.layer.input]) if is_static else None
        return QuantizeWrapperCell(cell, source), (relu or batchnorm or site.step).output.name

    def _quantizer(self, tensor: str) -> SimulatedFakeQuantizerPerLayer:
        settings = self._settings
        is_symmetric = tensor in self._symmetric or all(self._choices[name].symmetric_input for name in self._static)
        scheme = replace(ACTIVATIONS, symmetric=is_symmetric, narrow=settings.narrow_activations)
        return SimulatedFakeQuantizerPerLayer(scheme, settings.schedule, settings.ema, self._label(tensor))

    def _label(self, tensor: str) -> str:
        return f"{self._scope}:{tensor}"
