"""Kinds of graph that the random ones lack, and what is said of weights that get no integer kernel."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from featherweight.engine.backends.onnx import edit
from featherweight.engine.tuning.layer_times import count_kernels
from tests import graphs

IMAGE = "g (float[batch, 4, 8, 8] x) => (float[?, ?, ?, ?] y)"
OLD = {
    "Hardmax": (11, "y = Hardmax <axis = 2> (x)", {}),
    "Softmax": (12, "y = Softmax (x)", {}),
    "Resize both ways": (10, "y = Resize (x, scales)", {"scales": [1, 1, 0.7, 1.6]}),
    "Upsample": (7, 'y = Upsample <mode = "linear", scales = [1.0, 1.0, 2.0, 2.0]> (x)', {}),
    "Slice without axes": (9, "y = Slice <starts = [0, 1], ends = [9, 3]> (x)", {}),
    "Pad": (10, "y = Pad <pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 3.0> (x)", {}),
    "RoiAlign": (
        10,
        "y = RoiAlign <output_height = 2, output_width = 2> (x, boxes, images)",
        {"boxes": [[0.5, 1, 6, 7]], "images": [0]},
    ),
}


@pytest.mark.parametrize(("opset", "nodes", "constants"), OLD.values(), ids=OLD)
def test_an_old_operator_keeps_its_meaning(lab, opset, nodes, constants):
    bench = lab(graphs.make(f"{IMAGE} {{ {nodes} }}", constants, {"x": (4, 4, 8, 8)}, opset=opset))
    path = bench.write(bench.recipe())
    onnx.checker.check_model(path, full_check=True)
    assert bench.case.sqnr_of(path) > 100


def test_a_function_may_name_another_opset(lab):
    text = """g (float[batch, 16] x) => (float[batch, 16] y) { y = local.Block (x, w) }
        <domain: "local", opset_import: ["": 13]> Block (a, b) => (c) { c = MatMul (a, b) }"""
    bench = lab(graphs.make(text, {"w": (16, 16)}, {"x": (8, 16)}))
    assert count_kernels(bench.kernels(bench.write(bench.recipe("dynamic")))) == (1, 0)


def random_equation(rng):
    """Each label is in the data, in the weights or in both, and is summed or kept."""
    stacked, summed, rows, columns = (
        x[: rng.integers(low, 3)] for x, low in (("hg", 0), ("cd", 1), ("tu", 0), ("ef", 0))
    )
    terms = ("b" + stacked + rows + summed, stacked + summed + columns, "b" + stacked + rows + columns)
    data, weights, result = ("".join(rng.permutation(list(term))) for term in terms)
    return "b" + data.replace("b", ""), weights, result


@pytest.mark.parametrize("seed", range(12))
def test_an_einsum_of_data_and_weights_is_a_product(lab, seed):
    sizes = {"b": 8, "h": 2, "g": 3, "c": 8, "d": 5, "t": 3, "u": 2, "e": 6, "f": 4}
    data, weights, result = random_equation(np.random.default_rng(seed))
    axes = [", ".join("batch" if x == "b" else str(sizes[x]) for x in term) for term in (data, result)]
    text = f"g (float[{axes[0]}] x) => (float[{axes[1]}] y)"
    text += f'{{ y = Einsum <equation = "{weights},{data}->{result}"> (w, x) }}'
    bench = lab(graphs.make(text, {"w": tuple(map(sizes.get, weights))}, {"x": tuple(map(sizes.get, data))}))
    assert bench.case.sqnr_of(bench.write(bench.recipe())) > 100
    path = bench.write(bench.recipe("dynamic"))
    assert count_kernels(bench.kernels(path)) == (1, 0)
    assert bench.case.sqnr_of(path, 4) > 25


def test_weights_stored_in_bfloat16_reach_an_integer_kernel(lab):
    text = "g (float[batch, 16] x) => (float[batch, 16] y) { single = Cast <to = 1> (w) \n y = MatMul (x, single) }"
    weights = np.random.default_rng(0).normal(size=(16, 16)).astype(ml_dtypes.bfloat16)
    bench = lab(graphs.make(text, {"w": weights}, {"x": (8, 16)}))
    assert count_kernels(bench.kernels(path := bench.write(bench.recipe("dynamic")))) == (1, 0)
    assert bench.case.sqnr_of(path) > 30


def test_a_float16_model_may_start_with_a_spelled_out_norm(lab):
    text = """g (float16[batch, 16] x) => (float16[batch, 16] y) {
        mean = ReduceMean (x, last) \n centred = Sub (x, mean) \n squared = Pow (centred, two)
        variance = ReduceMean (squared, last) \n padded = Add (variance, epsilon) \n deviation = Sqrt (padded)
        unit = Div (centred, deviation) \n gained = Mul (unit, gain) \n y = Add (gained, gain) }"""
    constants = {"last": [-1], "two": np.float16(2), "epsilon": np.float16(1e-3), "gain": np.ones(16, "e")}
    bench = lab(graphs.make(text, constants, {"x": np.random.default_rng(0).normal(size=(4, 16)).astype("e")}))
    assert bench.case.sqnr_of(bench.write(bench.recipe())) > 50


def test_a_quantized_product_that_is_also_an_output_keeps_its_kernel(lab):
    text = (
        "g (float[batch, 16] x) => (float[batch, 16] p, float[batch, 16] y) { p = MatMul (x, w) \n y = MatMul (p, w) }"
    )
    bench = lab(graphs.make(text, {"w": (16, 16)}, {"x": (8, 16)}))
    assert count_kernels(bench.kernels(bench.write(bench.recipe("static")))) == (2, 0)


def test_a_convolution_is_static_only_in_a_branch_that_some_row_takes(lab):
    text = f"""{IMAGE} {{ largest = ReduceMax <keepdims = 0> (x) \n is_huge = Greater (largest, huge)
        y = If (is_huge) <then_branch = a () => (float[?, ?, ?, ?] never) {{ [never] never = Conv (x, w) }},
                          else_branch = b () => (float[?, ?, ?, ?] always) {{ [always] always = Conv (x, w) }}> }}"""
    bench = lab(graphs.make(text, {"w": (4, 4, 3, 3), "huge": 100.0}, {"x": (16, 4, 8, 8)}))
    recipe = bench.recipe("static", "weight_only")
    assert (recipe.mode("always"), recipe.mode("never")) == ("static", "weight_only")
    assert "no calibration row" in bench.planner.stage(recipe).model.graph.layers["never"].restriction
    assert count_kernels(bench.kernels(path := bench.write(recipe))) == (1, 1)
    assert bench.case.sqnr_of(path) > 30


def test_a_branch_may_read_an_integer_result_through_a_transpose(lab):
    text = f"""{IMAGE} {{ c = Conv (x, w) \n t = Transpose <perm = [0, 2, 3, 1]> (c)
        largest = ReduceMax <keepdims = 0> (x) \n is_huge = Greater (largest, huge)
        y = If (is_huge) <then_branch = a () => (float[?, ?, ?, ?] left) {{ left = Neg (t) }},
                          else_branch = b () => (float[?, ?, ?, ?] right) {{ right = Abs (t) }}> }}"""
    bench = lab(graphs.make(text, {"w": (4, 4, 3, 3), "huge": 3.0}, {"x": (16, 4, 8, 8)}))
    assert count_kernels(bench.kernels(path := bench.write(bench.recipe("static")))) == (1, 0)
    assert bench.case.sqnr_of(path) > 30


def test_a_range_covers_every_pass_of_a_loop_whose_tensors_grow(lab):
    text = f"""{IMAGE} {{ y = Loop (three, "", x)
        <body = b (int64 i, bool go, float[?, 4, ?, 8] state) => (bool on, float[?, 4, ?, 8] longer) {{
        on = Identity (go) \n [inner] larger = Conv (state, w) \n longer = Concat <axis = 2> (state, larger) }}> }}"""
    bench = lab(graphs.make(text, {"w": 4 * np.eye(4).reshape(4, 4, 1, 1), "three": 3}, {"x": (8, 4, 8, 8)}))
    quantizer = bench.planner.plan(recipe := bench.recipe("static")).activations["state"]
    assert 255 * quantizer.scale == pytest.approx(16 * np.ptp(bench.case.rows["x"]), rel=1e-4)
    assert count_kernels(bench.kernels(bench.write(recipe))) == (1, 0)


def test_weights_that_stay_in_float_are_listed_with_their_reasons(lab):
    text = """g (float[batch, 64] x) => (float[batch, 64, 64] placed, float[batch, 64] y) {
        column = Unsqueeze (x, last) \n placed = Add (column, positions)
        y = ai.onnx.ml.LinearRegressor <targets = 64> (x) }"""
    case = graphs.make(text, {"positions": (64, 64), "last": [-1]}, {"x": (4, 64)})
    case.proto.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 1))
    case.proto.graph.node[-1].attribute.append(onnx.helper.make_attribute("coefficients", [0.5] * 4096))
    layers = lab(case).model.graph.layers
    assert {name: (x.parameters, x.modes) for name, x in layers.items()} == dict.fromkeys(
        ("placed", "y"), (4096, ("float",))
    )
    assert "not a product's weights" in layers["placed"].restriction
    assert "attributes" in layers["y"].restriction


def test_a_large_models_new_constants_go_to_disk(lab, monkeypatch, tmp_path):
    monkeypatch.setattr(edit, "_HELD_BYTES", 0)
    bench = lab(graphs.mlp(width=1024))
    assert len(list(tmp_path.glob("*.weights"))) > 1
    assert bench.case.sqnr_of(bench.write(bench.recipe())) > 100
