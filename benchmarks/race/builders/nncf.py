"""NNCF, on the ONNX file."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import nncf
import onnx
import onnxruntime

from benchmarks.race.builders.job import Arrays, Job, inputs, read_rows


def quantize(job: Job, transformer: bool) -> None:
    onnx.save(nncf.quantize(onnx.load(job.model), **_calibration(job, transformer)), job.output)


def with_control(job: Job, transformer: bool, max_drop: float, ranking_rows: int) -> None:
    model = nncf.quantize_with_accuracy_control(
        onnx.load(job.model),
        validation_dataset=nncf.Dataset(read_rows(job.validation), inputs),
        validation_fn=_accuracy,
        max_drop=max_drop,
        drop_type=nncf.DropType.RELATIVE,
        advanced_accuracy_restorer_parameters=nncf.AdvancedAccuracyRestorerParameters(ranking_subset_size=ranking_rows),
        **_calibration(job, transformer),
    )
    onnx.save(model, job.output)


def _calibration(job: Job, transformer: bool) -> dict[str, Any]:
    rows = read_rows(job.calibration)
    return {
        "calibration_dataset": nncf.Dataset(rows, inputs),
        "subset_size": len(rows),
        "model_type": nncf.ModelType.TRANSFORMER if transformer else None,
    }


def _accuracy(model: onnx.ModelProto, rows: Iterable[Arrays]) -> tuple[float, list[list[Any]]]:
    """With each row's outputs, by which NNCF ranks layers: a few right-or-wrong answers would be too coarse."""
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    outputs, correct = [], 0
    for row in rows:
        outputs.append(session.run(None, inputs(row)))
        correct += int(outputs[-1][0].argmax(-1).item() == row["label"].item())
    return correct / len(outputs), outputs
