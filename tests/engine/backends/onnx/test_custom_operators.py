import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_extensions
import pytest

import featherweight
from featherweight.engine.core.errors import InputError
from featherweight.engine.data.metrics import fidelity_db
from tests import graphs

LIBRARY = onnxruntime_extensions.get_library_path()


def with_custom_operator(dtype):
    """`NegPos` splits a tensor by sign. ONNX knows neither the type nor the rank of what follows it."""
    name = {np.float32: "float", np.float16: "float16"}[dtype]
    text = f"""g ({name}[batch, 64] x) => ({name}[batch, 64] y) {{
        first = MatMul (x, w1)
        single = Cast <to = 1> (first)
        negative, positive = ai.onnx.contrib.NegPos (single)
        unused, mask = ai.onnx.contrib.NegPos (table)
        offset = ReduceMean <keepdims = 0> (mask)
        shifted = Add (positive, offset)
        restored = CastLike (shifted, first)
        y = Gemm (restored, w2)
    }}"""
    rng = np.random.default_rng(0)
    weights = {key: rng.normal(0, 1 / 8, (64, 64)).astype(dtype) for key in ("w1", "w2")}
    case = graphs.make(text, weights | {"table": (64, 64)}, {"x": rng.normal(size=(64, 64)).astype(dtype)})
    case.proto.opset_import.append(onnx.helper.make_opsetid("ai.onnx.contrib", 1))
    return case


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_the_layers_around_a_custom_operator_are_compressed(dtype, tmp_path):
    case, options = with_custom_operator(dtype), ort.SessionOptions()
    source = case.save(tmp_path)
    result = featherweight.compress(source, case.rows, goal="size", ops_library=LIBRARY, out=tmp_path / "out")
    assert [(layer.op, layer.precision) for layer in result.report.layers if layer.op != "NegPos"] == [
        ("MatMul", "dynamic"),
        ("Gemm", "dynamic"),
    ]
    assert ["custom operator" in layer.reason for layer in result.report.layers if layer.op == "NegPos"] == [True]
    options.register_custom_ops_library(LIBRARY)
    sessions = [ort.InferenceSession(path, options) for path in (source, tmp_path / "out/model.onnx")]
    assert fidelity_db(*([{"y": session.run(None, case.rows)[0]}] for session in sessions)) > 30


def test_without_its_library_a_model_is_refused_with_the_flag(tmp_path):
    case = with_custom_operator(np.float32)
    with pytest.raises(InputError, match="--ops-library"):
        featherweight.compress(case.save(tmp_path), case.rows)
