"""Opens an MXNet model, to be tuned as it is or converted to ONNX. Its data tells the shapes that it does not."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from featherweight.engine.backends.mxnet.checkpoints import find_pair, read_checkpoint
from featherweight.engine.backends.mxnet.export import ConversionFailure, to_onnx
from featherweight.engine.backends.mxnet.model import FAST_MODES, MXNetFormat, signature_of
from featherweight.engine.backends.mxnet.native import is_block, network_of
from featherweight.engine.backends.mxnet.network import Shapes
from featherweight.engine.backends.mxnet.runtime import MXNetRuntime, MXNetSession
from featherweight.engine.backends.onnx.files import save_proto
from featherweight.engine.core.errors import InputError, RuntimeFailure
from featherweight.engine.core.graph import Mode
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.signature import Signature
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.data.metrics import fidelity_db
from featherweight.engine.data.readers.data_iter import is_data_iter, with_plain_items
from featherweight.engine.data.readers.items import is_tensor
from featherweight.engine.pipeline.source import Source, from_file
from featherweight.engine.tuning.samples import full_batches

_AGREES_DB = 60
_ROWS_COMPARED, _ROWS_LOOKED_AT = 3, 32


class MXNetSource:
    def __init__(self, model: object, data: Any) -> None:
        """`model` is a block, a triple or a checkpoint. Read `self.data` from now on, and not `data`."""
        self.files: tuple[Path, ...] = ()
        offered, self.batch_size, data = _peeked(data)
        if isinstance(model, str | os.PathLike):
            self.name, self.files = os.fspath(model), find_pair(Path(model))
            self.network = read_checkpoint(Path(model))
        else:
            self.name, self.network = type(model).__name__ if is_block(model) else "symbol", network_of(model, offered)
        self.signature = signature_of(self.network)
        self.data = with_plain_items(data, self.signature)

    def shapes(self, rows: Dataset) -> Shapes:
        """Of a batch that the model takes. A reshape in it may allow only the loader's size."""
        row = next(rows.batches(1)).inputs
        for size in (2, self.batch_size, 1):
            shapes = {name: (size, *array.shape[1:]) for name, array in row.items()}
            try:
                self.network.shapes(self.network.outputs, shapes)
            except RuntimeFailure as error:
                failure = error
            else:
                return shapes
        found = ", ".join(f"{name}{list(array.shape)}" for name, array in row.items())
        raise InputError(
            f"The model does not run on this data ({found}), or its parameters do not match its symbol. {failure}"
        ) from failure

    def format(self, rows: Dataset, scratch: Path, headroom: bool, modes: tuple[Mode, ...] = FAST_MODES) -> MXNetFormat:
        return MXNetFormat.load(self.network, self.shapes(rows), scratch, headroom, modes)

    def tunable(self, model: MXNetFormat) -> Source:
        return Source(
            self.name, model.signature, None, lambda: self.network.write(model.scratch), MXNetRuntime(), model
        )

    def converted(self, rows: Dataset, scratch: Path, progress: Progress) -> Source:
        """The float model in ONNX, once it is seen to give MXNet's outputs."""
        if self.network.is_fused:
            raise InputError(
                f"{self.name} is quantized or fused, and only a float MXNet model can be converted to ONNX."
            )
        shapes, path = self.shapes(rows), scratch / f"{uuid.uuid4().hex}.onnx"
        signature = _with_sizes(signature_of(self.network, shapes), rows)
        with progress.task("Converting to ONNX"):
            save_proto(to_onnx(self.network, signature, shapes), path)
            source, session = from_file(self.name, path), MXNetSession(self.network)
            batches = list(full_batches(rows[:_ROWS_COMPARED], signature.fixed_batch or 1))
            if not signature.fixed_batch and all(
                isinstance(x, int) for s in signature.inputs for x in (s.shape or ())[1:]
            ):
                batches += full_batches(rows[:_ROWS_COMPARED], _ROWS_COMPARED)
            try:
                found = list(map(source.runtime.open(source.artifact.path).run, batches))
            except RuntimeFailure as error:
                raise ConversionFailure(f"The ONNX model that MXNet wrote does not run. {error}") from error
            expected = list(map(session.run, batches))
        same_shapes = all(a[name].shape == b[name].shape for a, b in zip(expected, found, strict=True) for name in a)
        if not same_shapes or not (agreement := fidelity_db(expected, found)) >= _AGREES_DB:
            how = f"{agreement:.0f} dB SQNR, where {_AGREES_DB} is needed" if same_shapes else "their shapes differ"
            raise ConversionFailure(f"The ONNX model that MXNet wrote gives other outputs than MXNet does: {how}.")
        progress.note(f"The ONNX model agrees with MXNet: {agreement:.0f} dB SQNR.")
        return source


def _with_sizes(signature: Signature, rows: Dataset) -> Signature:
    """An axis after the first stays free only if the rows differ in it."""
    seen, inputs = [batch.inputs for batch in rows[:_ROWS_LOOKED_AT].batches(1)], []
    for spec in signature.inputs:
        first, *others = spec.shape or ()
        sizes = [{row[spec.name].shape[axis] for row in seen} for axis, _ in enumerate(others, 1)]
        axes = (min(size) if len(size) == 1 else free for size, free in zip(sizes, others, strict=True))
        inputs.append(replace(spec, shape=(first, *axes)))
    return replace(signature, inputs=tuple(inputs))


def _peeked(data: Any) -> tuple[int | None, int, Any]:
    """How many inputs and rows a loader's first item has, and the data with that item still in it."""
    if is_data_iter(data):
        return len(data.provide_data), data.provide_data[0][1][0], data
    if not isinstance(data, Iterable) or isinstance(data, str | os.PathLike | Mapping) or is_tensor(data):
        return None, 1, data
    item = first = next(iter(data), None)
    if isinstance(data, Iterator) and item is not None:
        data = chain([item], data)
    while isinstance(first, list | tuple | Mapping) and first:
        first = next(iter(first.values() if isinstance(first, Mapping) else first))
    rows = max((*getattr(first, "shape", ()), 1)[0], 1)
    if not isinstance(item, list | tuple) or not item:
        return None, rows, data
    return len(item[0]) if isinstance(item[0], list | tuple) else len(item) - 1, rows, data
