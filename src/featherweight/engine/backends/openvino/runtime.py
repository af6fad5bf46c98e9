"""OpenVINO on the CPU, with the settings that users get by default. On some CPUs those compute floats in 16 bits."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from featherweight.engine.backends.onnx.files import read_model
from featherweight.engine.backends.onnx.interface import signature_of
from featherweight.engine.backends.openvino.library import openvino
from featherweight.engine.backends.openvino.profile import profiled_kernels
from featherweight.engine.core.errors import RuntimeFailure
from featherweight.engine.core.parallel import usable_cores
from featherweight.engine.core.roles import Kernel
from featherweight.engine.core.signature import Arrays

_SOURCE_LINES = re.compile(r"Exception from \S+:\d+:|Check '.*?' failed at \S+:\d+:")


class OpenVinoSession:
    """The thread that opened it gets the model as it is deployed.

    That serves one call at a time, so other threads share a second one, with the same kernels on every core.
    Each is compiled when it is first called.
    """

    def __init__(self, core: Any, path: Path, settings: dict[str, Any]) -> None:
        self._core, self._settings, self._owner = core, settings, threading.get_ident()
        # OpenVINO gives an output the names of every tensor that it has merged into it.
        self._outputs = [spec.name for spec in signature_of(read_model(path)[0]).outputs]
        with _failures("load"):
            self._model = core.read_model(str(path))
        self._inputs = {name: port.get_partial_shape() for port in self._model.inputs for name in port.get_names()}
        self._compiled: dict[bool, Any] = {}
        self._lock, self._local = threading.Lock(), threading.local()

    def run(self, inputs: Arrays) -> Arrays:
        if not hasattr(self._local, "request"):
            self._local.request = self.compiled().create_infer_request()
        used = {name: array for name, array in inputs.items() if name in self._inputs}
        with _failures("run"):
            for name, array in used.items():
                # OpenVINO itself may run on an input of the wrong size, and say nothing.
                if not self._inputs[name].compatible(openvino().PartialShape(list(array.shape))):
                    raise ValueError(f"{name} has the shape {list(array.shape)}, and not {self._inputs[name]}.")
            outputs = self._local.request.infer(used)
        return dict(zip(self._outputs, outputs.to_tuple(), strict=True))

    def compiled(self) -> Any:
        shared = threading.get_ident() != self._owner
        with self._lock, _failures("load"):
            if shared not in self._compiled:
                settings = self._settings | (_side_by_side() if shared else {})
                self._compiled[shared] = self._core.compile_model(self._model, "CPU", settings)
            return self._compiled[shared]


class OpenVinoRuntime:
    def __init__(self) -> None:
        self._core = openvino().Core()

    def open(self, path: Path, threads: int = 1) -> OpenVinoSession:
        return OpenVinoSession(self._core, path, {"INFERENCE_NUM_THREADS": threads})

    def kernels(self, path: Path, batches: Sequence[Arrays], threads: int = 1) -> list[Kernel]:
        session = OpenVinoSession(self._core, path, {"INFERENCE_NUM_THREADS": threads, "PERF_COUNT": True})
        return profiled_kernels(session.compiled(), lambda: [session.run(batch) for batch in batches])

    @property
    def settings(self) -> dict[str, str]:
        """The defaults that decide speed and results on this CPU."""
        return {
            "float precision": self._core.get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name(),
            "performance hint": str(self._core.get_property("CPU", "PERFORMANCE_HINT")).rpartition(".")[2].lower(),
        }


def _side_by_side() -> dict[str, Any]:
    cores = usable_cores()
    return {
        "NUM_STREAMS": str(cores),
        "INFERENCE_NUM_THREADS": cores,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }


@contextmanager
def _failures(verb: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the front end's exceptions share no base class with the runtime's
        detail = " ".join(_SOURCE_LINES.sub("", str(error)).split())
        raise RuntimeFailure(f"OpenVINO cannot {verb} the model: {detail}") from error
