"""Writes a network as MindIR or ONNX: a converted one with the integers and the ranges that it has."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import chdir, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
import onnx
from mindspore import Tensor, nn

from featherweight.engine.backends.mindspore.cloning import clone
from featherweight.engine.backends.mindspore.exporting.ends import Ends, arrays_of, gist, outputs_of
from featherweight.engine.backends.mindspore.exporting.repairs import Labels, free_axes, repaired, with_names
from featherweight.engine.backends.mindspore.exporting.results import with_flat_result
from featherweight.engine.backends.mindspore.exporting.sizes import without_output_sizes
from featherweight.engine.backends.mindspore.exporting.twin import Twin
from featherweight.engine.backends.mindspore.simulating.simulation import Warn, listed
from featherweight.engine.backends.onnx.files import publish, write_standalone
from featherweight.engine.backends.onnx.markers import quantize_marked
from featherweight.engine.backends.onnx.normalize import UPGRADED_OPSET
from featherweight.engine.backends.onnx.opsets import check_opset, convert_opset
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.core.errors import InputError, RuntimeFailure
from featherweight.engine.core.files import Scratch, copy_file
from featherweight.engine.core.roles import Artifact
from featherweight.engine.core.target import resolve_target
from featherweight.engine.data.metrics import fidelity_db

# Two int8 runs of one deep network round differently, but not by this much.
_LEAST_AGREEMENT_DB = 12


def export_mindir(network: nn.Cell, examples: Any, path: Path) -> None:
    _require_file(path, "model.mindir")
    inputs, network = arrays_of(examples, network), clone(network).set_train(False)
    outputs_of(network, inputs)
    with closing(Scratch()) as scratch:
        with _compiling(scratch.path, "MindIR"):
            ms.export(network, *map(Tensor, inputs), file_name=str(scratch.path / "model"), file_format="MINDIR")
        if not (scratch.path / "model.mindir").is_file():
            raise InputError("MindSpore splits a network of this size over several files. Call mindspore.export on it.")
        copy_file(scratch.path / "model.mindir", path)


def export_onnx(
    network: nn.Cell, examples: Any, path: Path, ends: Ends, warn: Warn, *, integers: bool, opset: int
) -> None:
    """The file is run, at two sizes if it has free axes, before it is published."""
    check_opset(opset)
    _require_file(path, "model.onnx")
    inputs, network = arrays_of(examples, network), clone(network).set_train(False)
    with closing(Scratch()) as scratch:
        export = _Export(network, inputs, ends, scratch.path, integers, opset)
        labels = [ends.labels(name, value.ndim) for name, value in zip(export.input_names, inputs, strict=True)]
        artifact = None
        if any(labels):
            with suppress(InputError, RuntimeFailure):
                artifact = export.with_free_axes(labels)
            if artifact is None and ends.dynamic_axes is not None:
                raise InputError(
                    "The network cannot be written with those axes free: it fixes a size, or computes with one. "
                    "Pass dynamic_axes={} for a file of the example's sizes."
                )
        if artifact is None:
            artifact = export.written(export.exported(inputs))
            if any(labels):
                warn(f"The network fixes its batch size, or computes with it, so {path} takes only the example's.")
            if (sqnr := export.agreement(artifact, inputs)) < _LEAST_AGREEMENT_DB:
                warn(f"On the example, {path} agrees with the network to only {sqnr:.0f} dB. Check it on real data.")
        if export.missed:
            warn(f"The export has no plain weights for {listed(export.missed)}, so they are written in float.")
        publish(artifact, path)


class _Export:
    def __init__(
        self, network: nn.Cell, inputs: list[np.ndarray], ends: Ends, folder: Path, integers: bool, opset: int
    ) -> None:
        self._network, self._inputs, self._ends, self._folder = network, inputs, ends, folder
        self._integers, self._opset = integers, opset
        self.input_names, self._output_names = ends.names(network, len(inputs), len(outputs_of(network, inputs)))
        self._twin = Twin(network, integers=integers)
        self._flat = with_flat_result(self._twin.network, len(inputs), network(*map(Tensor, inputs)))
        self.missed: list[str] = []

    def with_free_axes(self, labels: Sequence[Labels]) -> Artifact | None:
        grown = [
            np.tile(value, [2 if axis in free else 1 for axis in range(value.ndim)])
            for value, free in zip(self._inputs, labels, strict=True)
        ]
        outputs_of(self._network, grown)
        proto = self.exported(self._inputs)
        free_axes(proto, self.exported(grown), labels)
        for value in proto.graph.output if self._ends.dynamic_axes else ():
            axes = value.type.tensor_type.shape.dim
            for axis, label in self._ends.labels(value.name, len(axes)).items():
                if axes[axis].dim_param:
                    axes[axis].dim_param = label
        artifact = self.written(proto)
        agrees = all(self.agreement(artifact, inputs) >= _LEAST_AGREEMENT_DB for inputs in (self._inputs, grown))
        return artifact if agrees else None

    def exported(self, inputs: list[np.ndarray]) -> onnx.ModelProto:
        # A new copy each time, since the exporter damages the graph that MindSpore keeps for the old one.
        network, path = clone(self._flat), self._folder / "exported.onnx"
        with _compiling(self._folder, "ONNX"):
            ms.onnx.export(network, *map(Tensor, inputs), file_name=str(path))
        return with_names(without_output_sizes(onnx.load(path)), self.input_names, self._output_names)

    def written(self, proto: onnx.ModelProto) -> Artifact:
        twin = self._twin
        model = repaired(proto, twin.marks, max(self._opset, UPGRADED_OPSET))
        if self._integers:
            model, self.missed = quantize_marked(
                model, twin.layers, twin.quantizers, resolve_target(None), self._folder
            )
        return write_standalone(convert_opset(model, self._opset), self._folder / "model.onnx")

    def agreement(self, artifact: Artifact, inputs: list[np.ndarray]) -> float:
        """In decibels."""
        found = OnnxRuntime().open(artifact.path).run(dict(zip(self.input_names, inputs, strict=True)))
        expected = dict(zip(self._output_names, outputs_of(self._network, inputs), strict=True))
        if any(found[name].shape != value.shape for name, value in expected.items()):
            return -np.inf
        floats = {name: value for name, value in expected.items() if value.dtype.kind == "f"}
        return fidelity_db([floats], [found], {}) if floats else np.inf


@contextmanager
def _compiling(folder: Path, kind: str) -> Iterator[None]:
    try:
        with chdir(folder):  # where MindSpore leaves a folder if it cannot compile
            yield
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"MindSpore cannot write the network as {kind}: {gist(error)} Replace that operator."
        ) from error


def _require_file(path: Path, usual_name: str) -> None:
    if path.is_dir():
        raise InputError(f"Expected a file name, found the folder {path}. Try {path / usual_name}.")
