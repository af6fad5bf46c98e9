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
    # With SmoothQuant on, the layers that NNCF returns to float ruin an ONNX model.
    no_smoothing = nncf.AdvancedSmoothQuantParameters(matmul=-1)
    if transformer:
        job.notes.append("SmoothQuant off, as it breaks the return of layers to float")
    model = nncf.quantize_with_accuracy_control(
        onnx.load(job.model),
        validation_dataset=nncf.Dataset(read_rows(job.validation), inputs),
        validation_fn=_accuracy,
        max_drop=max_drop,
        drop_type=nncf.DropType.RELATIVE,
        advanced_quantization_parameters=nncf.AdvancedQuantizationParameters(smooth_quant_alphas=no_smoothing),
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


def _accuracy(model: onnx.ModelProto, rows: Iterable[Arrays]) -> tuple[float, list[float]]:
    """With each row's own score. NNCF can rank layers by their outputs instead, but not on ONNX."""
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    scores = [float(session.run(None, inputs(row))[0].argmax(-1).item() == row["label"].item()) for row in rows]
    return sum(scores) / len(scores), scores
