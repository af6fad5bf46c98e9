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
from featherweight.engine.core.errors import InputError
from featherweight.engine.data.readers.items import to_numpy
from featherweight.model.mxnet_model import MXNetModel


class MxnetSubject:
    def __init__(self, model: object) -> None:
        self.native = MXNetModel(model).model

    def batches(self, loader: Iterable[Any]) -> Iterator[Batch]:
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
        network = network_of(self.native)
        session = MXNetSession(network)

        def prepare(arrays: list[np.ndarray]) -> Callable[[], object]:
            if len(arrays) != len(network.inputs):
                raise InputError(f"The model takes {', '.join(network.inputs)}, but {LOADER} has {len(arrays)} inputs.")
            with calling("MXNet cannot run the model"):
                executor = session.fed(dict(zip(network.inputs, arrays, strict=True)))
                mx.nd.waitall()
            return partial(_finished, partial(executor.forward, is_train=False))

        yield prepare


def _finished(call: Callable[[], object]) -> object:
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
