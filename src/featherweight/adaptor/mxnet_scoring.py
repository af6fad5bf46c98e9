"""`evaluate` for MXNet: the metrics, the measurer, the baseline's outputs and the event files."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from featherweight.adaptor.mxnet_inspection import chosen_taps, read_activations, read_weights
from featherweight.engine.backends.mxnet.network import Network
from featherweight.engine.core.errors import InputError, OrderError
from featherweight.engine.core.signature import Arrays
from featherweight.engine.report.events import EventWriter
from featherweight.metric.catalog import as_metric
from featherweight.quantization.mxnet_evaluation import Predictor, predictions_for, with_our_methods

Postprocess = Callable[[tuple[Any, Any]], tuple[Any, Any]]


class Scoring:
    """What one adaptor remembers between evaluations."""

    def __init__(self) -> None:
        self._baseline: list[Any] | None = None
        self._plotted = 0

    def run(
        self,
        predict: Predictor,
        batches: Iterable[tuple[Arrays, Any]],
        postprocess: Postprocess | None,
        given_metrics: Any,
        measurer: Any,
        is_baseline: bool,
    ) -> list[Any]:
        """Each metric's result."""
        metrics = _metrics(given_metrics)
        compares = not all(getattr(metric, "compare_label", True) for metric in metrics)
        baseline = [] if is_baseline else self._baseline or []
        if compares and not is_baseline and not baseline:
            raise OrderError(
                "A metric has compare_label=False, so evaluate the float model with fp32_baseline=True first."
            )
        for metric in metrics:
            metric.reset()
        for number, (inputs, label) in enumerate(batches):
            if measurer is not None:
                predict.prepare(inputs)
                measurer.start()
            outputs = predict(inputs)
            if measurer is not None:
                measurer.end()
            predictions = outputs[0] if len(outputs) == 1 else outputs
            if postprocess is not None:
                predictions, label = postprocess((predictions, label))
            if is_baseline:
                baseline.append(predictions)
            if compares and number == len(baseline):
                raise InputError(f"The baseline had {number} batches, and this has more. Use the same data for both.")
            for metric in metrics:
                expected = label if getattr(metric, "compare_label", True) else baseline[number]
                metric.update(predictions if postprocess else predictions_for(metric, outputs), expected)
        if is_baseline:
            self._baseline = baseline
        return [metric.result() for metric in metrics]

    def events(self, workspace: Path, is_baseline: bool) -> closing[EventWriter]:
        """A run of its own for each evaluation, so that TensorBoard sets them side by side."""
        self._plotted += not is_baseline
        run = "baseline" if is_baseline else f"tune_{self._plotted}"
        return closing(EventWriter(workspace / "tensorboard" / "eval" / run))


def plot(events: EventWriter, network: Network, batch: Arrays, results: list[Any]) -> None:
    taps = chosen_taps(network, ())
    for layer, found in read_activations(network, taps, [batch], ())[1].items():
        events.histogram(f"{layer}/output", found[layer], 0)
    for layer, parameters in read_weights(network, taps).items():
        for name, values in parameters.items():
            events.histogram(f"{layer}/{name}", values, 0)
    for index, score in enumerate(x for result in results for x in np.ravel(result)):
        events.scalar(f"score/{index}", score, 0)


def _metrics(given: Any) -> list[Any]:
    if isinstance(given, Mapping):
        given = [{name: arguments} for name, arguments in given.items()]
    listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return [as_metric(with_our_methods(metric)) for metric in listed]
