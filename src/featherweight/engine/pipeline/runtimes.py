"""What `--runtime` changes in a job."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from featherweight.engine.backends.onnx.model import OnnxModel
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.backends.openvino.model import OpenVinoModel
from featherweight.engine.backends.openvino.runtime import OpenVinoRuntime
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.graph import Graph
from featherweight.engine.core.roles import Format, Runtime
from featherweight.engine.pipeline.source import Source
from featherweight.engine.tuning.space import Space

RUNTIMES: dict[str, type[Runtime]] = {"onnxruntime": OnnxRuntime, "openvino": OpenVinoRuntime}
Libraries = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None


def open_runtime(name: str, ops_library: Libraries = None) -> Runtime:
    if (runtime := RUNTIMES.get(str(name).lower())) is None:
        raise InputError(f"Expected --runtime {' or '.join(RUNTIMES)}, found {name!r}.")
    libraries = list(map(Path, [ops_library] if isinstance(ops_library, str | os.PathLike) else ops_library or ()))
    if libraries and runtime is not OnnxRuntime:
        raise InputError("--ops-library takes a library built for ONNX Runtime. Leave out --runtime.")
    return OnnxRuntime(libraries) if libraries else runtime()


def runtime_name(runtime: Runtime) -> str:
    """As `--runtime` has it, or else the framework's."""
    names = {kind: name for name, kind in RUNTIMES.items()}
    return names.get(type(runtime)) or type(runtime).__name__.removesuffix("Runtime").lower()


def run_by(source: Source, runtime: Runtime) -> Source:
    """A model that stays in its own framework keeps that as its runtime."""
    return source if source.native else replace(source, runtime=runtime, _write=lambda: source.artifact)


def format_for(model: Format, runtime: Runtime) -> Format:
    return OpenVinoModel.of(model) if isinstance(runtime, OpenVinoRuntime) and isinstance(model, OnnxModel) else model


def space_for(space: Space, graph: Graph, runtime: Runtime) -> Space:
    """In OpenVINO matrix products start static. Their inputs' rare large values usually matter, so none is clipped."""
    in_products = sum(layer.work for layer in graph.layers.values() if layer.kind == "linear")
    if not isinstance(runtime, OpenVinoRuntime) or 2 * in_products < graph.work:
        return space
    return replace(space, observers=tuple(sorted(space.observers, key=lambda name: name != "minmax")))


def probing_runtime(runtime: Runtime) -> Runtime:
    """The noise of OpenVINO's 16-bit floats would hide whether a rewrite is exact, and what a layer's rounding does."""
    return OnnxRuntime() if isinstance(runtime, OpenVinoRuntime) else runtime
