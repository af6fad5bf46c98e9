"""Writes a module as ONNX: a converted one through the one writer, with the integers and ranges that it has."""

from __future__ import annotations

import logging
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from featherweight.engine.backends.onnx.files import publish, write_standalone
from featherweight.engine.backends.onnx.markers import quantize_marked
from featherweight.engine.backends.onnx.opsets import check_opset, convert_opset
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.backends.torch.calls import Call, tensors_in
from featherweight.engine.backends.torch.exporting.float_export import export_module
from featherweight.engine.backends.torch.exporting.marking_walk import MarkingWalk, Script
from featherweight.engine.backends.torch.integers.converted import Converted, converted_of, in_float
from featherweight.engine.backends.torch.integers.integer_walk import Decision, IntegerWalk
from featherweight.engine.backends.torch.modes import evaluating
from featherweight.engine.backends.torch.walking.attachment import Watcher, clone
from featherweight.engine.backends.torch.walking.layout import Layout
from featherweight.engine.backends.torch.walking.walk import Link, Visit
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.files import Scratch
from featherweight.engine.core.target import resolve_target
from featherweight.engine.data.metrics import fidelity_db

# Two int8 runs of one deep model round differently, but not by this much.
_LEAST_AGREEMENT_DB = 12

_logger = logging.getLogger("featherweight")


def export_onnx(module: torch.nn.Module, call: Call, path: Path, *, integers: bool, opset: int, **ends: Any) -> None:
    """`ends` are the names and the free axes of `export_module`. The file is run before it is published."""
    check_opset(opset)
    if path.is_dir():
        raise InputError(f"Expected a file name, found the folder {path}. Try {path / 'model.onnx'}.")
    call = call.map(_for_the_cpu)
    module = (clone(module) if integers else in_float(module)).to("cpu", torch.float32)
    with closing(Scratch()) as scratch:
        if integers:
            model, expected = _quantized(module, call, scratch.path, ends)
        else:
            expected, model = _outputs(module, call), export_module(module, call, **ends)
        ir.external_data.load_to_model(model)
        artifact = write_standalone(convert_opset(model, opset), scratch.path / "model.onnx")
        session = OnnxRuntime().open(artifact.path)
        names = [value.name for value in session.native.get_inputs()]
        found = session.run({name: x.numpy() for name, x in zip(names, call.tensors, strict=True)})
        pairs = [pair for pair in zip(found, expected, strict=True) if pair[1].dtype.kind == "f"]
        if pairs and (sqnr := fidelity_db([dict(pairs)], [found], {})) < _LEAST_AGREEMENT_DB:
            _logger.warning(
                "On example_inputs, %s agrees with the module to only %.0f dB. Check it on real data.", path, sqnr
            )
        publish(artifact, path)


def _quantized(
    module: torch.nn.Module, call: Call, scratch: Path, ends: dict[str, Any]
) -> tuple[ir.Model, list[np.ndarray]]:
    converted = converted_of(module)
    assert converted
    script = Script(converted.program)
    converted.make_walk = partial(_Scribe, script)
    expected = _outputs(module, call)
    if strays := [
        name
        for name in script.decisions
        if converted.program.input_quantizer(name) and script.decisions[name][0] != "static"
    ]:
        _logger.warning(
            "example_inputs take a branch that was never trained or calibrated, so %s and what follows have no "
            "ranges, and convolutions among them run in float.",
            strays[0],
        )
    twin = in_float(module)
    watcher = Watcher(twin)
    watcher.make_walk = partial(MarkingWalk, watcher, script)
    exported = export_module(twin, call, **ends)
    model, missed = quantize_marked(exported, script.marked, script.program.quantizers, resolve_target(None), scratch)
    if missed:
        _logger.warning("The export has no plain weights for %s, so they are written in float.", ", ".join(missed))
    return model, expected


class _Scribe(IntegerWalk):
    def __init__(self, script: Script, converted: Converted, entry: torch.nn.Module) -> None:
        super().__init__(converted, entry)
        self._script = script

    def decide(self, visit: Visit, weight: torch.Tensor, layout: Layout) -> Decision | None:
        if decision := super().decide(visit, weight, layout):
            self._script.add(visit.name, decision.mode, decision.rounded)
        return decision

    def link(self, link: Link) -> torch.Tensor:
        self._script.links.add(link.name)
        return super().link(link)


def _outputs(module: torch.nn.Module, call: Call) -> list[np.ndarray]:
    try:
        with evaluating(module):
            return [_for_the_cpu(x).numpy() for x in tensors_in(call.map(torch.clone)(module))]
    except (TypeError, RuntimeError, IndexError) as error:
        raise InputError(
            f"The model does not run on example_inputs: {error} "
            "Give a tensor, a tuple of the arguments of forward, or a dict of them by name."
        ) from error


def _for_the_cpu(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cpu", torch.float32 if tensor.is_floating_point() else None)
