"""MXNet's executor in the `Runtime` role. It runs on the threads that OMP_NUM_THREADS gave MXNet when it loaded."""

from __future__ import annotations

import ctypes
import os
import re
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from featherweight.engine.backends.mxnet.kernels import fuse
from featherweight.engine.backends.mxnet.library import calling, mx
from featherweight.engine.backends.mxnet.native import to_ndarray, without_losses
from featherweight.engine.backends.mxnet.network import VARIABLE, Network, unused_name
from featherweight.engine.core.parallel import usable_cores
from featherweight.engine.core.roles import Kernel
from featherweight.engine.core.signature import Arrays

_KEPT_EXECUTORS = 4
_READ_WEIGHTS = "Convolution", "FullyConnected", "Deconvolution", "RNN"


class MXNetSession:
    def __init__(self, network: Network) -> None:
        self._outputs = output_names(network.symbol())
        self.network = network = fuse(without_losses(network))
        self._symbol = network.symbol()
        with calling("MXNet cannot load the model"):
            self._params = {name: to_ndarray(array) for name, array in network.params.items()}
        self._executors: dict[object, tuple[Any, dict[str, Any]]] = {}

    def run(self, inputs: Arrays) -> Arrays:
        with calling("MXNet cannot run the model"):
            outputs = self.fed(inputs).forward(is_train=False)
            return {name: output.asnumpy() for name, output in zip(self._outputs, outputs, strict=True)}

    def fed(self, inputs: Arrays) -> Any:
        """An executor that holds the inputs. Each shape needs its own, since the kernels keep the first they see."""
        key = tuple((inputs[name].shape, inputs[name].dtype) for name in self.network.inputs)
        executor, slots = self._executors.pop(key) if key in self._executors else self._bound(inputs)
        self._executors[key] = executor, slots
        if len(self._executors) > _KEPT_EXECUTORS:
            del self._executors[next(iter(self._executors))]
        for name, slot in slots.items():
            slot[:] = inputs[name]
        return executor

    def _bound(self, inputs: Arrays) -> tuple[Any, dict[str, Any]]:
        self.network.shapes((), {name: inputs[name].shape for name in self.network.inputs})
        slots = {name: to_ndarray(inputs[name]) for name in self.network.inputs}
        values = self._params | slots
        return self._symbol.bind(mx.cpu(), values, grad_req="null", aux_states=values), slots


class MXNetRuntime:
    def open(self, path: Path, threads: int = 1) -> MXNetSession:
        return MXNetSession(Network.read(path))

    def kernels(self, path: Path, batches: Sequence[Arrays], threads: int = 1) -> list[Kernel]:
        """MXNet's profiler knows kernels by type alone, so each is timed by waiting for its output."""
        session, runs, last = self.open(path), defaultdict(list), 0.0

        def arrived(name: bytes, handle: int) -> None:
            nonlocal last
            mx.nd.NDArray(ctypes.cast(handle, mx.base.NDArrayHandle), writable=False).wait_to_read()
            runs[name.decode()].append(1000 * (time.perf_counter() - last))
            last = time.perf_counter()

        with calling("MXNet cannot run the model"):
            for batch in batches:
                session.fed(batch).forward(is_train=False)[0].wait_to_read()  # a first run prepares the weights
                (executor := session.fed(batch)).set_monitor_callback(arrived)
                last = time.perf_counter()
                executor.forward(is_train=False)[0].wait_to_read()
                executor.set_monitor_callback(_let_go)
        kernels = []
        for op in session.network.ops.values():
            if op.op != VARIABLE:
                times = runs.get(f"{op.name}_output") or runs.get(f"{op.name}_output0") or [0.0]
                names, weighted = (op.name, *(part.name for part in op.parts)), op.parts[0].op in _READ_WEIGHTS
                kernels.append(Kernel(op.op, names, op.flag("quantized"), weighted, statistics.median(times)))
        return kernels


def _let_go(name: bytes, handle: int) -> None:
    mx.nd.NDArray(ctypes.cast(handle, mx.base.NDArrayHandle), writable=False)  # which frees the handle


def output_names(symbol: Any) -> list[str]:
    names: list[str] = []
    for name in symbol.list_outputs():
        names.append(unused_name(re.sub("_output$", "", name), names))
    return names


def thread_count() -> int:
    given = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return int(given) if given.isdigit() else usable_cores()
