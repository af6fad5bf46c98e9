"""Eager PyTorch in the `Runtime` role. It loads what was saved, and runs on the threads that torch is set to."""

from __future__ import annotations

import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from featherweight.engine.backends.torch.calls import tensors_in
from featherweight.engine.backends.torch.integers.converted import Converted, converted_of
from featherweight.engine.backends.torch.integers.integer_walk import IntegerWalk
from featherweight.engine.backends.torch.integers.program import Program
from featherweight.engine.backends.torch.samples import Calls, to_array
from featherweight.engine.backends.torch.saving import read_state, restored
from featherweight.engine.backends.torch.walking.operators import Product
from featherweight.engine.backends.torch.walking.walk import Visit
from featherweight.engine.core.roles import Kernel
from featherweight.engine.core.signature import Arrays


class TorchSession:
    def __init__(self, module: torch.nn.Module, calls: Calls) -> None:
        self.module, self._calls = module, calls
        self._lock = threading.Lock()  # a user's module may keep state

    def run(self, inputs: Arrays) -> Arrays:
        with self._lock, torch.no_grad():
            outputs = tensors_in(self._calls.of(inputs)(self.module))
            return {f"output_{index}": to_array(tensor) for index, tensor in enumerate(outputs)}


class TorchRuntime:
    def __init__(self, module: torch.nn.Module, calls: Calls) -> None:
        self._module, self._calls = module, calls

    def open(self, path: Path, threads: int = 1) -> TorchSession:
        return TorchSession(restored(self._module, read_state(path)), self._calls)

    def kernels(self, path: Path, batches: Sequence[Arrays], threads: int = 1) -> list[Kernel]:
        session = self.open(path)
        converted = converted_of(session.module) or Converted(session.module, Program())
        # With nothing held back, each convolution runs within its own call.
        converted.program = replace(converted.program, wiring=replace(converted.program.wiring, hidden=frozenset()))
        runs: dict[tuple[str, str, bool], list[float]] = defaultdict(list)
        converted.make_walk = partial(_Timing, runs)
        totals = []
        for batch in batches:
            started = time.perf_counter()
            session.run(batch)
            totals.append(1000 * (time.perf_counter() - started))
        kernels = [
            Kernel(op, (name,), integer, op != "Gather", statistics.median(times))
            for (name, op, integer), times in runs.items()
        ]
        rest = statistics.median(totals) - sum(kernel.milliseconds for kernel in kernels)
        return [*kernels, Kernel("other", (), False, False, max(rest, 0.0))]


class _Timing(IntegerWalk):
    def __init__(
        self, runs: dict[tuple[str, str, bool], list[float]], converted: Converted, entry: torch.nn.Module
    ) -> None:
        super().__init__(converted, entry)
        self._runs = runs

    def layer(self, visit: Visit, product: Product) -> torch.Tensor:
        before, started = self.kernel_calls, time.perf_counter()
        result = super().layer(visit, product)
        op = "Gather" if product.form.kind == "embedding" else product.form.op
        self._runs[visit.name, op, self.kernel_calls > before].append(1000 * (time.perf_counter() - started))
        return result
