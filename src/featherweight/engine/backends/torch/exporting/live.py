"""A module in memory, on its way to ONNX. It has no signature of its own, so the data supplies one."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch.utils._pytree import tree_map_only

from featherweight.engine.backends.onnx.files import write_standalone
from featherweight.engine.backends.onnx.interface import signature_of
from featherweight.engine.backends.torch.calls import Call, tensors_in
from featherweight.engine.backends.torch.exporting.examples import ADVICE, Columns, calls_in
from featherweight.engine.backends.torch.exporting.export_axes import FixedAxis
from featherweight.engine.backends.torch.exporting.export_names import name_inputs, name_outputs
from featherweight.engine.backends.torch.exporting.float_export import export_module
from featherweight.engine.backends.torch.exporting.reference import answer, to_array, verify
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays, Signature, TensorSpec
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.data.padding import MASK

_Axes = dict[str, dict[int, str]]


class LiveModule:
    """Read `data` in place of the data that was given, against `signature`; then export."""

    def __init__(self, module: torch.nn.Module, data: Any, example_inputs: Any, columns: Columns) -> None:
        self._module = _plain(module)
        self.name, self.data = type(self._module).__name__, data
        if example_inputs is None:
            calls, self.data = calls_in(data, self._module, columns)
        else:
            given = Call.of(example_inputs)
            calls = [Call(*tree_map_only(np.ndarray, torch.tensor, (given.args, given.kwargs)))]
            if not calls[0].tensors:
                raise InputError(f"Expected tensors in example_inputs, found none. {ADVICE}")
        self._call, result = self._first_that_runs(calls, ADVICE if example_inputs is None else "Check example_inputs.")
        self._inputs = name_inputs(self._module, self._call)
        self.signature = Signature(
            tuple(map(_input, self._inputs, self._call.tensors)),
            tuple(map(_output, name_outputs(result, self._inputs), tensors_in(result))),
        )

    def export(self, datasets: Sequence[Dataset], path: Path) -> None:
        """Frees the axes whose length varies, and checks the file on the smallest and the largest row."""
        shapes = {name: {tuple(x.shape[1:])} for name, x in zip(self._inputs, self._call.tensors, strict=True)}
        smallest = largest = next(datasets[0].batches(1)).inputs
        for row in (batch.inputs for rows in datasets for batch in rows.batches(1)):
            for name, array in row.items():
                shapes[name].add(array.shape[1:])
            smallest, largest = min(smallest, row, key=_size), max(largest, row, key=_size)
        rows = next((len(x) for x in self._call.tensors if x.dim()), 1)
        self._case(_repeated(largest, rows))  # data that the model cannot take is refused before the export
        model = self._traced(shapes, any_batch=self._runs(_repeated(largest, 5 if rows == 3 else 3)))
        fixed = signature_of(model).fixed_batch
        write_standalone(model, path)
        fewest = fixed or (1 if self._runs(smallest) else rows)
        batches = [_repeated(smallest, fewest), _repeated(largest, fixed or 3)]
        with suppress(InputError):  # rows of different shapes may be unable to share a batch
            if len(datasets[0]) >= (fixed or 3):
                batches.append(next(datasets[0].batches(fixed or 3)).inputs)
        verify(path, self.name, map(self._case, batches))

    def _case(self, batch: Arrays) -> tuple[Call, Any]:
        call = self._with(list(map(torch.tensor, batch.values())))
        return call, answer(self._module, call)

    def _runs(self, batch: Arrays) -> bool:
        try:
            self._case(batch)
        except InputError:
            return False
        return True

    def _with(self, tensors: Sequence[torch.Tensor], call: Call | None = None) -> Call:
        """The call with these tensors, as the module takes them."""
        device = next(chain(self._module.parameters(), self._module.buffers()), tensors[0]).device
        moved = [x.detach().to(device, torch.float32 if x.is_floating_point() else x.dtype) for x in tensors]
        return (call or self._call).with_tensors(moved)

    def _first_that_runs(self, calls: Sequence[Call], advice: str) -> tuple[Call, Any]:
        failures = []
        for call in (self._with(call.tensors, call) for call in calls):
            try:
                return call, answer(self._module, call)
            except InputError as error:
                failures.append(error)
        raise InputError(f"{failures[0]} {advice}") from failures[0].__cause__

    def _traced(self, shapes: dict[str, set[tuple[int, ...]]], *, any_batch: bool) -> ir.Model:
        *hopes, needed = self._choices_of_axes(shapes, any_batch)
        for axes in hopes:
            with suppress(FixedAxis):
                return export_module(self._module, self._call, dynamic_axes=axes)
        try:
            return export_module(self._module, self._call, dynamic_axes=needed)
        except FixedAxis as error:
            raise InputError(
                f"The rows differ in length on axis {error.axis} of {error.name!r}, but the model fixes that axis at "
                f"{error.size}. Give all rows one shape, or remove what depends on it, such as a Python loop."
            ) from error

    def _choices_of_axes(self, shapes: dict[str, set[tuple[int, ...]]], any_batch: bool) -> Iterator[_Axes | None]:
        """From the most useful to the least that the data needs."""
        tensors = dict(zip(self._inputs, self._call.tensors, strict=True))
        mask = tensors.get(MASK)
        tokens = [name for name, x in tensors.items() if mask is not None and x.shape[:2] == mask.shape and x.dim() > 1]
        labels: dict[frozenset[int], str] = {}
        varying: _Axes = {name: {} for name in shapes}
        for name, found in shapes.items():
            for axis, sizes in enumerate(map(frozenset, zip(*found, strict=True)), 1):
                if len(sizes) > 1:
                    label = "tokens" if axis == 1 and name in tokens else f"{name}_axis_{axis}"
                    varying[name][axis] = label if axis > 1 else labels.setdefault(sizes, label)
        if not any_batch:  # tracing would leave the axis of a view(4, -1) free
            yield varying
            return
        batched = {name: {0: "batch"} | axes for name, axes in varying.items() if tensors[name].dim()}
        if any(1 not in varying[name] for name in tokens):  # padding can then be cut off
            yield {name: axes | ({1: "tokens"} if name in tokens else {}) for name, axes in batched.items()}
        yield from (batched, varying) if any(varying.values()) else (None,)


def _plain(module: torch.nn.Module) -> torch.nn.Module:
    """Without the wrappers that only speed it up, and in float32, which is what a CPU runs."""
    module = getattr(module, "_orig_mod", module)  # torch.compile
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return _plain(module.module)
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError("torch.export cannot read a TorchScript module. Pass the module that it was made from.")
    if any(x.is_floating_point() and x.dtype != torch.float32 for x in module.parameters()):
        return copy.deepcopy(module).float()
    return module


def _input(name: str, tensor: torch.Tensor) -> TensorSpec:
    return TensorSpec(name, to_array(tensor).dtype, ("batch", *"?" * tensor.dim())[: tensor.dim()])


def _output(name: str, tensor: torch.Tensor) -> TensorSpec:
    return TensorSpec(name, to_array(tensor).dtype, ("batch", *tensor.shape[1:])[: tensor.dim()])


def _size(row: Arrays) -> int:
    return sum(array.size for array in row.values())


def _repeated(row: Arrays, times: int) -> Arrays:
    return {name: array.repeat(times, axis=0) if array.ndim else array for name, array in row.items()}
