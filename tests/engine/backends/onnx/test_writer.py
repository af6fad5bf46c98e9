from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from featherweight.engine.core.recipe import LayerChoice
from featherweight.engine.core.scheme import Scheme
from featherweight.engine.core.target import TARGETS
from featherweight.engine.data.metrics import fidelity_db
from featherweight.engine.tuning.layer_times import count_kernels
from tests import graphs


def conv(attributes, weights, image=(8, 7, 7), operator="Conv", bias=None):
    axes = ", ".join(map(str, image))
    free = ", ".join("?" for _ in image)
    text = f"g (float[batch, {axes}] x) => (float[batch, {free}] y) {{ y = {operator} {attributes} (x, w, b) }}"
    return graphs.make(text, {"w": weights, "b": (weights[0],) if bias is None else bias}, {"x": (16, *image)})


def recurrent(operator, gates):
    text = f"""g (float[batch, 5, 7] x) => (float[batch, 2, 12] y) {{
        steps = Transpose <perm = [1, 0, 2]> (x)
        "", last = {operator} <hidden_size = 12, direction = "bidirectional"> (steps, w, r, b)
        y = Transpose <perm = [1, 0, 2]> (last)
    }}"""
    rng = np.random.default_rng(0)
    constants = {"w": rng.normal(0, 0.3, (2, gates * 12, 7)), "r": rng.normal(0, 0.3, (2, gates * 12, 12))}
    return graphs.make(text, constants | {"b": rng.normal(0, 0.1, (2, gates * 24))}, {"x": (16, 5, 7)})


@pytest.mark.parametrize("mode", ["static", "dynamic"])
@pytest.mark.parametrize("shape", ["batch", "1"])
def test_every_product_reaches_an_integer_kernel(lab, mode, shape):
    bench = lab(graphs.mlp(shape=shape), batch=1)
    path = bench.write(bench.recipe(mode))
    onnx.checker.check_model(path, full_check=True)
    assert count_kernels(bench.kernels(path)) == (3, 0)
    assert bench.case.sqnr_of(path) > 30


@pytest.mark.parametrize("mode", ["static", "dynamic", "weight_only"])
def test_a_file_is_right_by_the_standard_too(lab, mode):
    """Fused kernels ignore some of what a file says, such as a scale's axis. Other runtimes read it."""
    bench = lab(graphs.mlp())
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(bench.write(bench.recipe(mode)), options)
    found = [{"y": session.run(None, bench.case.rows)[0]}]
    assert fidelity_db(graphs.run(bench.case.proto, [bench.case.rows]), found) > 30


def test_a_biased_product_of_fixed_rank_three_does_not_fall_to_a_float_gemm(lab):
    text = "g (float[1, 5, 32] x) => (float[1, 5, 32] y) { p = MatMul (x, w) \n y = Add (p, b) }"
    bench = lab(graphs.make(text, {"w": (32, 32), "b": (32,)}, {"x": (8, 5, 32)}), batch=1)
    assert count_kernels(bench.kernels(bench.write(bench.recipe("static")))) == (1, 0)


@pytest.mark.parametrize("target", TARGETS)
def test_a_convnet_is_one_run_of_integer_kernels(lab, target):
    bench = lab(graphs.residual_convnet(), target=replace(TARGETS[target], limit_pairs=True))
    path = bench.write(bench.recipe("static"))
    assert bench.case.sqnr_of(path) > 30
    zero_points = {x.data_type for x in onnx.load(path).graph.initializer if x.name == "x:zero"}
    assert zero_points == {onnx.TensorProto.INT8 if target == "arm" else onnx.TensorProto.UINT8}
    if target != "arm":
        kernels = Counter(kernel.op for kernel in bench.kernels(path))
        expected = {"QLinearConv": 5, "QLinearAdd": 1, "QLinearConcat": 1, "QLinearGlobalAveragePool": 1, "QGemm": 1}
        assert {op: kernels[op] for op in expected} == expected
        assert (kernels["QuantizeLinear"], kernels["DequantizeLinear"], kernels["Relu"]) == (1, 0, 0)


@pytest.mark.parametrize("mode", ["float", "weight_only"])
def test_the_runtime_does_not_requantize_a_spared_layer_between_integer_ones(lab, mode):
    bench = lab(graphs.residual_convnet())
    path = bench.write(bench.recipe("static").with_modes({"inner": mode}))
    assert count_kernels(bench.kernels(path)) == (5, 1)


@pytest.mark.parametrize(
    "case",
    [
        conv("<pads = [1, 0, 2, 1], strides = [2, 1]>", (16, 8, 3, 3)),
        conv("<group = 2, dilations = [2, 2]>", (16, 4, 3, 2)),
        conv('<group = 8, auto_pad = "SAME_LOWER", strides = [2, 2]>', (8, 1, 4, 4)),
        conv('<auto_pad = "SAME_UPPER">', (8, 3, 4), image=(3, 20)),
        conv("", (8, 4, 2, 2, 2), image=(4, 4, 4, 4)),
    ],
)
def test_convolutions_of_every_geometry(lab, case):
    bench = lab(case)
    layer, image = bench.model.graph.layers["y"], case.rows["x"][:1]
    patches = layer.window.patches(image, layer.shape[0], 10**6, np.random.default_rng(0))
    product = (layer.weights() @ patches.transpose(0, 2, 1)).reshape(len(layer.bias()), -1) + layer.bias()[:, None]
    np.testing.assert_allclose(product.ravel(), graphs.run(case.proto, [{"x": image}])[0]["y"].ravel(), atol=1e-4)
    path = bench.write(bench.recipe("static", rounding="feedback", correct_bias=True))
    assert count_kernels(bench.kernels(path)) == (1, 0)
    assert case.sqnr_of(path) > 32


@pytest.mark.parametrize("shape", [(64, 16), (16, 8, 3, 3), (16, 3, 3, 3), (16, 8, 1, 1)])
def test_weights_that_would_saturate_are_right_on_this_cpu_and_in_16_bit_pairs(lab, shape):
    rng = np.random.default_rng(0)
    is_conv = len(shape) == 4
    sample = (shape[1], 5, 5) if is_conv else (64,)
    text = f"g (float[n, {', '.join(map(str, sample))}] x) => (float[{'?, ?, ?, ?' if is_conv else '?, ?'}] y)"
    text += f" {{ y = {'Conv' if is_conv else 'MatMul'} (x, w) }}"
    case = graphs.make(text, {"w": rng.uniform(-0.3, 1, shape) ** 3}, {"x": rng.uniform(0.9, 1, (8, *sample))})
    bench = lab(case)
    path = bench.write(bench.recipe("static"))
    assert case.sqnr_of(path) > 38
    (stored,) = (onnx.numpy_helper.to_array(x) for x in onnx.load(path).graph.initializer if x.name.endswith("int8"))
    rows = (np.moveaxis(stored, 1, -1).reshape(16, -1) if is_conv else stored.T).astype(int)
    assert np.abs(rows[:, :-1:2] + rows[:, 1::2]).max() == 128


def test_a_dead_filter_keeps_its_large_bias(lab):
    weights = np.random.default_rng(0).normal(0, 0.1, (8, 8, 3, 3))
    weights[0], weights[1] = 0, weights[1] * 1e-9
    bench = lab(conv("", weights, bias=np.full(8, 4.0)))
    outputs = graphs.run(bench.write(bench.recipe("static")), bench.case.batches()[:1])[0]["y"]
    np.testing.assert_allclose(outputs[0, :2], 4, atol=0.05)


def test_an_lstm_runs_on_its_integer_kernel_unless_operators_must_be_standard(lab):
    bench = lab(recurrent("LSTM", 4))
    path = bench.write(bench.recipe("dynamic"))
    assert [kernel.op for kernel in bench.kernels(path) if kernel.integer] == ["DynamicQuantizeLSTM"]
    assert bench.case.sqnr_of(path) > 30
    assert lab(bench.case, standard_ops=True).model.graph.layers["last"].modes == ("weight_only", "float")


@pytest.mark.parametrize(
    "case",
    [
        graphs.mlp(),
        graphs.encoder(),
        recurrent("LSTM", 4),
        recurrent("GRU", 3),
        conv("<group = 2, strides = [2, 2]>", (8, 3, 4, 4), operator="ConvTranspose", bias=(6,)),
    ],
)
@pytest.mark.parametrize(
    "scheme", [Scheme(), Scheme(8, False, False, False, "group", 16), Scheme(granularity="tensor")]
)
def test_weight_only_stores_integers_and_dequantizes_once_at_load(lab, case, scheme):
    bench = lab(case)
    recipe = bench.recipe("weight_only")
    path = bench.write(replace(recipe, layers=dict.fromkeys(recipe.layers, LayerChoice("weight_only", scheme))))
    stored = sum(np.prod(x.dims) for x in onnx.load(path).graph.initializer if x.data_type in (x.INT8, x.UINT8))
    assert stored >= 0.9 * sum(layer.parameters for layer in bench.model.graph.layers.values())
    assert "DequantizeLinear" not in {kernel.op for kernel in bench.kernels(path)}
    assert case.sqnr_of(path) > 30


def test_modes_mix_in_one_model(lab):
    bench = lab(graphs.mlp())
    path = bench.write(bench.recipe().with_modes({"first": "static", "second": "dynamic", "y": "weight_only"}))
    assert count_kernels(bench.kernels(path)) == (2, 1)
    assert bench.case.sqnr_of(path) > 30


def test_masks_softmax_and_residuals_are_never_quantized(lab):
    bench = lab(graphs.encoder(mask="infinite"))
    recipe = bench.recipe("static")
    assert set(bench.planner.plan(recipe).activations) == {"embedded", "context", "normed", "gelu", "token"}
    assert bench.case.sqnr_of(bench.write(recipe)) > 28


@pytest.mark.parametrize(
    ("attributes", "integer"),
    [
        ("dilations = [1, 1]", True),
        ("dilations = [2, 1]", False),
        ("ceil_mode = 1", True),
        ("ceil_mode = 1, count_include_pad = 1", False),
    ],
)
def test_a_pool_stays_in_float_if_its_integer_kernel_would_differ(lab, attributes, integer):
    text = f"""g (float[batch, 8, 6, 6] x) => (float[batch, 8, ?, ?] y) {{
        first = Conv (x, w)
        pooled = AveragePool <kernel_shape = [3, 4], strides = [4, 4], {attributes}> (first)
        y = Conv (pooled, w)
    }}"""
    bench = lab(graphs.make(text, {"w": (8, 8, 1, 1)}, {"x": (16, 8, 6, 6)}, opset=19))
    path = bench.write(bench.recipe("static"))
    assert bench.case.sqnr_of(path) > 25
    assert count_kernels(bench.kernels(path)) == (2, 0)
    assert ("QLinearAveragePool" in [kernel.op for kernel in bench.kernels(path)]) == integer


def test_a_product_without_a_bias_is_not_joined_to_a_sum_in_float(lab):
    text = "g (float[batch, 32] x) => (float[batch, 32] y) { p = MatMul (x, w) \n y = Add (p, x) }"
    bench = lab(graphs.make(text, {"w": (32, 32)}, {"x": (8, 32)}))
    assert count_kernels(bench.kernels(bench.write(bench.recipe("static")))) == (1, 0)
