"""NNCF, on the ONNX file."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import nncf
import onnx
import onnxruntime

from benchmarks.race.builders.job import Arrays, Job, inputs, read_rows, with_recent_opset
from benchmarks.race.fidelity import noise_share, outputs

_RUINED = 1e6  # NNCF subtracts scores, so they must be finite


def quantize(job: Job, transformer: bool) -> None:
    onnx.save(nncf.quantize(onnx.load(with_recent_opset(job)), **_calibration(job, transformer)), job.output)


def with_control(job: Job, transformer: bool, max_drop: float, ranking_rows: int) -> None:
    rows = nncf.Dataset(read_rows(job.validation, job.model), inputs)
    _control(job, transformer, max_drop, ranking_rows, rows, _accuracy)


def with_fidelity_control(job: Job, transformer: bool, decibels: float, ranking_rows: int) -> None:
    """Without labels, the score to keep is one less the noise's share of the outputs' energy."""
    original = _session(onnx.load(job.model))
    pairs = [(row, outputs(original, row)) for row in read_rows(job.validation, job.model)]
    rows = nncf.Dataset(pairs, lambda pair: pair[0])
    _control(job, transformer, 10 ** (-decibels / 10), ranking_rows, rows, _fidelity)


def _control(
    job: Job, transformer: bool, max_drop: float, ranking_rows: int, rows: nncf.Dataset, validate: Callable
) -> None:
    # With SmoothQuant on, the layers that NNCF returns to float ruin an ONNX model.
    no_smoothing = nncf.AdvancedSmoothQuantParameters(matmul=-1)
    if transformer:
        job.notes.append("SmoothQuant off, as it breaks the return of layers to float")
    model = nncf.quantize_with_accuracy_control(
        onnx.load(with_recent_opset(job)),
        validation_dataset=rows,
        validation_fn=validate,
        max_drop=max_drop,
        drop_type=nncf.DropType.RELATIVE,
        advanced_quantization_parameters=nncf.AdvancedQuantizationParameters(smooth_quant_alphas=no_smoothing),
        advanced_accuracy_restorer_parameters=nncf.AdvancedAccuracyRestorerParameters(ranking_subset_size=ranking_rows),
        **_calibration(job, transformer),
    )
    onnx.save(model, job.output)


def _calibration(job: Job, transformer: bool) -> dict[str, Any]:
    rows = read_rows(job.calibration, job.model)
    return {
        "calibration_dataset": nncf.Dataset(rows, inputs),
        "subset_size": len(rows),
        "model_type": nncf.ModelType.TRANSFORMER if transformer else None,
    }


def _accuracy(model: onnx.ModelProto, rows: Iterable[Arrays]) -> tuple[float, list[float]]:
    """With each row's own score. NNCF can rank layers by their outputs instead, but not on ONNX."""
    session = _session(model)
    scores = [float(session.run(None, inputs(row))[0].argmax(-1).item() == row["label"].item()) for row in rows]
    return sum(scores) / len(scores), scores


def _fidelity(model: onnx.ModelProto, rows: Iterable[tuple[Arrays, Arrays]]) -> tuple[float, list[float]]:
    session = _session(model)
    pairs = [(expected, outputs(session, row)) for row, expected in rows]
    whole, *each = (1 - min(noise_share(part), _RUINED) for part in [pairs, *([pair] for pair in pairs)])
    return whole, each


def _session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
