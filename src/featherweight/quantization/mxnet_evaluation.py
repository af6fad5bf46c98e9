"""Feeds an MXNet model from a loader, for calibration or for a metric."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from featherweight.engine.backends.mxnet.library import mx
from featherweight.engine.backends.mxnet.model import signature_of
from featherweight.engine.backends.mxnet.native import to_array
from featherweight.engine.backends.mxnet.network import Network
from featherweight.engine.backends.mxnet.runtime import MXNetSession
from featherweight.engine.core.errors import InputError, RuntimeFailure
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.data.readers import open_dataset
from featherweight.engine.data.readers.data_iter import with_plain_items
from featherweight.engine.pipeline.mxnet_source import MXNetSource
from featherweight.metric import BaseMetric, Metric
from featherweight.metric.built_in import BuiltIn
from featherweight.quantization.rows import check_loader, items


class Predictor:
    def __init__(self, network: Network) -> None:
        self._session, self._signature = MXNetSession(network), signature_of(network)
        self._rows, self._prepared = 0, list[tuple[int, ...]]()

    def batches(self, loader: Any, name: str) -> Iterator[tuple[Arrays, Any]]:
        """The inputs and the label of each, in NumPy."""
        loader, count = check_loader(with_plain_items(loader, self._signature), name), 0
        for item in items(loader, self._signature, name):
            assert isinstance(item.inputs, dict)
            if item.size:
                count += 1
                yield item.inputs, _in_numpy(item.label)
        if not count:
            raise InputError(f"Expected rows from {name}, found none. It must start afresh each time it is iterated.")

    def prepare(self, inputs: Arrays) -> None:
        """Makes the first call for each shape, which builds the kernels, so that the next can be timed."""
        if (shapes := [array.shape for array in inputs.values()]) != self._prepared:
            self._prepared = shapes
            self(inputs)

    def __call__(self, inputs: Arrays) -> list[np.ndarray]:
        """A short last batch is filled up, if the model takes only the size of those before it."""
        rows = len(next(iter(inputs.values())))
        try:
            outputs = self._session.run(inputs)
        except RuntimeFailure as error:
            if rows >= self._rows:
                found = ", ".join(f"{name}{list(array.shape)}" for name, array in inputs.items())
                raise InputError(f"The model does not run on this data ({found}). {error}") from error
            filled = self._session.run({name: array[np.arange(self._rows) % rows] for name, array in inputs.items()})
            return [output[:rows] if len(output) == self._rows else output for output in filled.values()]
        self._rows = max(self._rows, rows)
        return list(outputs.values())


def read_rows(source: MXNetSource, rows: int, name: str, scratch: Path) -> Dataset:
    """Whole batches of its loader, until they have that many rows."""
    batch = source.batch_size
    inputs = (item.inputs for item in items(check_loader(source.data, name), source.signature, name))
    return open_dataset(inputs, source.signature, scratch=scratch, limit=math.ceil(rows / batch) * batch)


def predictions_for(metric: object, outputs: list[np.ndarray]) -> Any:
    """A built-in metric compares a model's first output with the label."""
    return outputs[0] if len(outputs) == 1 or (isinstance(metric, BuiltIn) and metric.compare_label) else outputs


def run_metric(original: Network, metric: BaseMetric, loader: Iterable[Any], network: Network) -> Any:
    predict = Predictor(network)
    # Run beside the candidate and not remembered, since the loader may shuffle.
    reference = None if getattr(metric, "compare_label", True) else Predictor(original)
    metric.reset()
    for inputs, label in predict.batches(loader, "eval_dataloader"):
        expected = predictions_for(metric, reference(inputs)) if reference else label
        metric.update(predictions_for(metric, predict(inputs)), expected)
    return metric.result()


def with_our_methods(given: Any) -> Any:
    """One of MXNet's own metrics as one of ours, and anything else as it is."""
    kind = given.metric_cls if isinstance(given, Metric) else None
    if isinstance(kind, type) and issubclass(kind, mx.metric.EvalMetric):
        given = kind(**given.kwargs)
    return _EvalMetric(given) if isinstance(given, mx.metric.EvalMetric) else given


class _EvalMetric(BaseMetric):
    def __init__(self, metric: Any) -> None:
        self._metric = metric

    def update(self, preds: Any, labels: Any) -> None:
        self._metric.update(
            *([mx.nd.array(x) for x in (part if isinstance(part, list) else [part])] for part in (labels, preds))
        )

    def result(self) -> Any:
        return self._metric.get()[1]

    def reset(self) -> None:
        self._metric.reset()


def _in_numpy(label: Any) -> Any:
    if isinstance(label, list | tuple):
        return type(label)(map(_in_numpy, label))
    return to_array(label) if hasattr(label, "asnumpy") else label
