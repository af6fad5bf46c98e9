"""ONNX Runtime on the CPU, with the settings that users get by default."""

from __future__ import annotations

import json
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import onnx
import onnx_ir as ir
import onnxruntime as ort

from featherweight.engine.backends.onnx.edit import is_constant
from featherweight.engine.backends.onnx.interface import as_array
from featherweight.engine.backends.onnx.protos import to_ir
from featherweight.engine.core.errors import InputError, RuntimeFailure
from featherweight.engine.core.files import Scratch
from featherweight.engine.core.roles import Kernel
from featherweight.engine.core.signature import Arrays

_INTEGER_PRODUCT = re.compile(
    r"Q(Linear(Conv|MatMul)|Gemm|Attention)|(Conv|MatMul)Integer|MatMulNBits|DynamicQuantize(MatMul|LSTM)"
)
_FLOAT_PRODUCT = re.compile(r"(Nhwc)?(Fused)?(Conv|ConvTranspose|MatMul|Gemm|Attention|LSTM|GRU|RNN)$")
# What the runtime's optimizer appends to the names that it inherits.
_SUFFIXES = re.compile(r"(_token_\d+|_nchwc|/MatMulAddFusion.*|/MatMulScaleFusion.*)+$")
_UNKNOWN_OPERATOR = ". If that is a custom operator, pass the library that has its kernel as --ops-library."


class OrtSession:
    def __init__(self, path: Path, options: ort.SessionOptions) -> None:
        try:
            self.native = ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        except Exception as error:  # the runtime's exceptions share no base class
            raise _failure("load", error) from error
        self._outputs = [output.name for output in self.native.get_outputs()]

    def run(self, inputs: Arrays) -> Arrays:
        return dict(zip(self._outputs, map(as_array, self.run_bare(inputs)), strict=True))

    def run_bare(self, inputs: Arrays) -> list[object]:
        try:
            return self.native.run(None, inputs)
        except Exception as error:
            raise _failure("run", error) from error


def session_options(threads: int = 1, libraries: Sequence[Path] = ()) -> ort.SessionOptions:
    options = ort.SessionOptions()
    for library in libraries:
        try:
            options.register_custom_ops_library(str(library))
        except Exception as error:
            raise InputError(
                f"Expected a library of operators built for ONNX Runtime {ort.__version__} as --ops-library, "
                f"but {library} does not load: {_detail(error)}"
            ) from error
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # errors arrive as exceptions
    # Idle threads that spin would slow whichever session is being timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def open_for_reading(path: Path, *, optimize: bool, libraries: Sequence[Path] = ()) -> OrtSession:
    """A session whose outputs are inner tensors: it is never timed, and should hold little memory."""
    options = session_options(1, libraries)
    options.enable_cpu_mem_arena = False
    levels = ort.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED if optimize else levels.ORT_DISABLE_ALL
    return OrtSession(path, options)


class OnnxRuntime:
    def __init__(self, libraries: Sequence[Path] = ()) -> None:
        """`libraries` hold the kernels of custom operators."""
        self.libraries = tuple(library.absolute() for library in libraries)  # a bare name would be searched for
        session_options(1, self.libraries)

    def open(self, path: Path, threads: int = 1) -> OrtSession:
        return OrtSession(path, session_options(threads, self.libraries))

    def kernels(self, path: Path, batches: Sequence[Arrays], threads: int = 1) -> list[Kernel]:
        with closing(Scratch()) as scratch:
            folder = scratch.path
            options = session_options(threads, self.libraries)
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(folder, "profile"))
            options.optimized_model_filepath = str(Path(folder, "optimized.onnx"))
            options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
            session = OrtSession(path, options)
            for batch in batches:
                session.run(batch)
            times = _kernel_times(Path(session.native.end_profiling()))
            del session
            graph = to_ir(onnx.load(options.optimized_model_filepath, load_external_data=False)).graph
        return [_kernel(node, times) for node in graph.all_nodes()]


def _kernel_times(profile: Path) -> dict[str, float]:
    runs = defaultdict(list)
    for event in json.loads(profile.read_text("utf-8", "replace"), strict=False):
        if event["name"].endswith("_kernel_time"):
            runs[event["name"].removesuffix("_kernel_time")].append(event["dur"] / 1000)
    return {name: statistics.median(times) for name, times in runs.items()}


def _kernel(node: ir.Node, times: dict[str, float]) -> Kernel:
    integer = bool(_INTEGER_PRODUCT.match(node.op_type))
    reads_weight = integer or (bool(_FLOAT_PRODUCT.match(node.op_type)) and any(map(_is_weight, node.inputs[:2])))
    tensors = [value for value in node.inputs[1:] if value is not None and is_constant(value)] + list(node.outputs)
    names = tuple(_SUFFIXES.sub("", name or "") for name in (node.name, *(value.name for value in tensors)))
    return Kernel(node.op_type, names, integer, reads_weight, times.get(node.name or "", 0.0))


def _is_weight(value: ir.Value | None) -> bool:
    source = value.producer() if value is not None else None
    return is_constant(source.inputs[0] if source and source.op_type == "DequantizeLinear" else value)


def _failure(verb: str, error: Exception) -> RuntimeFailure:
    advice = _UNKNOWN_OPERATOR if "is not a registered function/op" in str(error) else ""
    return RuntimeFailure(f"ONNX Runtime cannot {verb} the model: {_detail(error)}{advice}")


def _detail(error: Exception) -> str:
    return " ".join(str(error).split(" : ", 3)[-1].split())
