"""ONNX Runtime's own quantizer."""

from __future__ import annotations

import math
from pathlib import Path

import onnx
from onnxruntime import quantization

from benchmarks.race.builders.job import Arrays, Job, inputs, read_rows, with_recent_opset

PERCENTILE_STRIDE = 4


class Reader(quantization.CalibrationDataReader):
    def __init__(self, job: Job) -> None:
        self.rows = [inputs(row) for row in read_rows(job.calibration, job.model)]
        self.set_range(0, len(self.rows))

    def __len__(self) -> int:
        return len(self.rows)

    def set_range(self, start_index: int, end_index: int) -> None:
        self.left = iter(self.rows[start_index:end_index])

    def get_next(self) -> Arrays | None:
        return next(self.left, None)


def static_defaults(job: Job) -> None:
    quantization.quantize_static(job.model, job.output, Reader(job))


def static(job: Job, ops: list[str] | None = None, reduce_range: bool = False, percentile: bool = False) -> None:
    reader, methods = Reader(job), quantization.CalibrationMethod
    # Without a stride, the percentile calibrator holds every activation of every row at once.
    stride = {"CalibStridedMinMax": math.gcd(len(reader), PERCENTILE_STRIDE)}
    quantization.quantize_static(
        _pre_process(job),
        job.output,
        reader,
        op_types_to_quantize=ops,
        per_channel=True,
        reduce_range=reduce_range,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        calibrate_method=methods.Percentile if percentile else methods.MinMax,
        extra_options=stride if percentile else {},
    )


def dynamic(
    job: Job,
    per_channel: bool = False,
    reduce_range: bool = False,
    ops: list[str] | None = None,
    subgraphs: bool = False,
) -> None:
    model = _without_weight_shapes(onnx.load(job.model))
    quantization.quantize_dynamic(
        model,
        job.output,
        op_types_to_quantize=ops,
        per_channel=per_channel,
        reduce_range=reduce_range,
        extra_options={"EnableSubgraph": subgraphs},
    )


def fused_dynamic(job: Job, kind: str, heads: int, hidden: int, reduce_range: bool = False) -> None:
    from onnxruntime.transformers import optimizer  # slow to import, and no other recipe should pay for it

    fused = optimizer.optimize_model(str(job.model), kind, num_heads=heads, hidden_size=hidden)
    fused.topological_sort()
    if not any(count for op, count in fused.get_fused_operator_statistics().items() if "Attention" in op):
        job.notes.append("the optimizer fused no attention")
    quantization.quantize_dynamic(
        _without_weight_shapes(fused.model),
        job.output,
        # Not Conv: its dynamic kernel is slower than float.
        op_types_to_quantize=["MatMul", "Attention", "Gather", "EmbedLayerNormalization"],
        per_channel=True,
        reduce_range=reduce_range,
        # Shape inference cannot see through the fused operators.
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )


def _pre_process(job: Job) -> Path:
    model, prepared = with_recent_opset(job), Path("prepared.onnx").absolute()
    try:
        quantization.quant_pre_process(model, prepared)
    except Exception:
        quantization.quant_pre_process(model, prepared, skip_symbolic_shape=True)
        job.notes.append("pre-processed with `skip_symbolic_shape`")
    return prepared


def _without_weight_shapes(model: onnx.ModelProto) -> onnx.ModelProto:
    """The dynamic quantizer transposes Gemm weights, and can then trip over the shapes that the exporter recorded."""
    weights = {tensor.name for tensor in model.graph.initializer}
    kept = [value for value in model.graph.value_info if value.name not in weights]
    del model.graph.value_info[:]
    model.graph.value_info.extend(kept)
    return model
