"""An ONNX model as the subject of a benchmark."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from featherweight.benchmark.workload import LOADER, Batch, Prepare
from featherweight.engine.backends.onnx.runtime import OrtSession, ort, session_options
from featherweight.engine.core.signature import Signature
from featherweight.model.onnx_model import load_proto


@dataclass(frozen=True)
class OnnxSubject:
    path: Path
    signature: Signature

    @property
    def native(self) -> Any:
        return load_proto(self.path)

    def batches(self, loader: Iterable[Any]) -> Iterator[Batch]:
        from featherweight.quantization.rows import items, pieces  # which an instance has no need to load

        for item in items(loader, self.signature, LOADER):
            inputs = pieces(item, self.signature, LOADER)
            yield Batch(inputs, item.size, sum(array.nbytes for piece in inputs for array in piece.values()))

    @contextmanager
    def running(self, intra_threads: int, inter_threads: int | None) -> Iterator[Prepare]:
        options = session_options(intra_threads)
        if inter_threads and inter_threads > 1:  # the runtime reads the count only in this mode
            options.execution_mode, options.inter_op_num_threads = ort.ExecutionMode.ORT_PARALLEL, inter_threads
        session = OrtSession(self.path, options)
        yield lambda pieces: lambda: [session.run(piece) for piece in pieces]
