"""An MXNet model as the subject of a benchmark."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from featherweight.benchmark.workload import LOADER, Batch, Prepare
from featherweight.engine.backends.mxnet.library import calling, mx
from featherweight.engine.backends.mxnet.native import is_block, network_of, to_ndarray
from featherweight.engine.backends.mxnet.runtime import MXNetSession
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.readers.items import to_numpy
from featherweight.model.mxnet_model import MXNetModel


class MxnetSubject:
    def __init__(self, model: object) -> None:
        self.native = MXNetModel(model).model

    def batches(self, loader: Iterable[Any]) -> Iterator[Batch]:
        if not is_block(self.native):
            from featherweight.quantization.mxnet_evaluation import Predictor  # which an instance has no need to load

            for inputs, _ in Predictor(network_of(self.native)).batches(loader, LOADER):
                copies = {name: array.copy() for name, array in inputs.items()}
                yield Batch(copies, len(next(iter(copies.values()))), sum(x.nbytes for x in copies.values()))
            return
        # A block declares no inputs, and need not be one that can be traced.
        if isinstance(loader, mx.io.DataIter):
            loader.reset()
        for item in loader:
            arrays = [_as_input(value) for value in _inputs(item)]
            rows = next((len(array) for array in arrays if array.ndim), 1) - (getattr(item, "pad", 0) or 0)
            yield Batch(arrays, rows, sum(array.nbytes for array in arrays))

    @contextmanager
    def running(self, intra_threads: int, inter_threads: int | None) -> Iterator[Prepare]:
        """MXNet has read the threads from the environment."""
        if is_block(self.native):
            yield lambda arrays: partial(_finished, partial(self.native, *map(to_ndarray, arrays)))
            return
        session, shapes = MXNetSession(network_of(self.native)), set()

        def prepare(inputs: Arrays) -> Callable[[], object]:
            if (shape := tuple(array.shape for array in inputs.values())) not in shapes:
                shapes.add(shape)
                session.run(inputs)  # each shape has its own executor, whose first run prepares the weights
            executor = _finished(partial(session.fed, inputs))
            return partial(_finished, partial(executor.forward, is_train=False))

        yield prepare


def _finished(call: Callable[[], Any]) -> Any:
    """MXNet's calls return before they have run."""
    with calling("MXNet cannot run the model"):
        outputs = call()
        mx.nd.waitall()
    return outputs


def _inputs(item: Any) -> list[Any]:
    if isinstance(item, mx.io.DataBatch):
        return item.data
    if not isinstance(item, list | tuple):
        return [item]
    return list(item[0] if isinstance(item[0], list | tuple) else item[:-1] or item)


def _as_input(value: Any) -> np.ndarray:
    array = to_numpy(value, LOADER)
    is_numpy_default = array.dtype == np.float64 and not isinstance(value, mx.nd.NDArray)
    return array.astype(np.float32 if is_numpy_default else array.dtype)
