import numpy as np
import onnx
import pytest

from featherweight.engine.tuning.layer_times import count_kernels
from tests import graphs

ROWS = {"x": (16, 16)}
HEAD = "g (float[batch, 16] x) => (float[batch, 16] y)"


def half_precision():
    text = "g (float16[batch, 16] x) => (float16[batch, 16] y) { p = MatMul (x, w) \n y = Relu (p) }"
    rng = np.random.default_rng(0)
    return graphs.make(text, {"w": rng.normal(size=(16, 16)).astype("e")}, {"x": rng.normal(size=(16, 16)).astype("e")})


def weights_as_inputs():
    case = graphs.make(HEAD + "{ y = MatMul (x, w) }", {"w": (16, 16)}, ROWS)
    case.proto.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [16, 16]))
    return case


def nameless_with_constant_nodes():
    case = graphs.make(HEAD + "{ p = MatMul (x, w) \n y = MatMul (p, w) }", {"w": (16, 16)}, ROWS)
    graph = case.proto.graph
    graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=graph.initializer.pop()))
    for node in graph.node:
        node.name = ""
    return case


BRANCHES = """{ y = If (flag) <
    then_branch = a () => (float[batch, 16] left) { left = MatMul (x, w) },
    else_branch = b () => (float[batch, 16] right) { right = Relu (x) }> }"""
FUNCTION = """{ y = local.Block (x, w) }
    <domain: "local", opset_import: ["": 18]> Block (a, b) => (c) { c = MatMul (a, b) }"""
GEMM = "{ t = Transpose (x) \n y = Gemm <transA = 1, transB = 1, alpha = 0.5, beta = -2.0> (t, w, b) }"
AWKWARD = {
    "float16": (half_precision(), 1),
    "weights as inputs": (weights_as_inputs(), 1),
    "constant nodes": (nameless_with_constant_nodes(), 2),
    "old opset": (graphs.make(HEAD + "{ p = MatMul (x, w) \n y = Softmax (p) }", {"w": (16, 16)}, ROWS, opset=9), 1),
    "gemm attributes": (graphs.make(HEAD + GEMM, {"w": (16, 16), "b": (1, 16)}, ROWS), 1),
    "transposed weights": (graphs.make(HEAD + "{ t = Transpose (w) \n y = MatMul (x, t) }", {"w": (16, 16)}, ROWS), 1),
    "function": (graphs.make(HEAD + FUNCTION, {"w": (16, 16)}, ROWS), 1),
    "branch": (graphs.make(HEAD + BRANCHES, {"w": (16, 16), "flag": True}, ROWS), 1),
}


@pytest.mark.parametrize(("case", "products"), AWKWARD.values(), ids=AWKWARD)
def test_every_way_of_exporting_a_product_is_quantized(lab, case, products):
    bench = lab(case)
    assert case.sqnr_of(bench.write(bench.recipe())) > 55
    path = bench.write(bench.recipe("static", "dynamic"))
    assert count_kernels(bench.kernels(path)) == (products, 0)
    assert case.sqnr_of(path) > 30


def test_batch_norm_dropout_constants_and_dead_code_disappear(lab):
    case = graphs.residual_convnet()
    case.proto.graph.node.append(onnx.helper.make_node("Sin", ["x"], ["unused"]))
    bench = lab(case)
    path = bench.write(bench.recipe())
    assert not {"BatchNormalization", "Dropout", "Identity", "Sin"} & set(graphs.operators(path))
    assert case.sqnr_of(path) > 100


def test_a_norm_is_not_folded_into_a_product_that_has_another_reader(lab):
    text = HEAD + "{ p = MatMul (x, w) \n n = BatchNormalization (p, s, b, b, s) \n y = Add (n, p) }"
    bench = lab(graphs.make(text, {"w": (16, 16), "s": np.full(16, 3.0), "b": (16,)}, ROWS))
    assert bench.case.sqnr_of(bench.write(bench.recipe())) > 100


@pytest.mark.parametrize("case", [graphs.residual_convnet(), graphs.encoder(), half_precision()])
def test_inputs_outputs_and_metadata_survive(lab, case):
    onnx.helper.set_model_props(case.proto, {"labels": "cat,dog"})
    case.proto.doc_string, case.proto.model_version = "about", 7
    case.proto.graph.output[0].metadata_props.add(key="unit", value="logit")
    bench = lab(case)
    written = onnx.load(bench.write(bench.recipe("static", "weight_only")))
    assert list(written.graph.input) == list(case.proto.graph.input)
    assert list(written.graph.output) == list(case.proto.graph.output)
    assert (written.metadata_props[0].value, written.doc_string, written.model_version) == ("cat,dog", "about", 7)


def test_the_parts_of_a_joined_output_are_followed_through_a_transpose(lab):
    text = """g (float[batch, 3, 16] x) => (float[batch, 6, 3] y) {
        boxes = MatMul (x, w1) \n scores = MatMul (x, w2) \n both = Concat <axis = 2> (boxes, scores)
        y = Transpose <perm = [0, 2, 1]> (both) }"""
    parts = lab(graphs.make(text, {"w1": (16, 4), "w2": (16, 2)}, {"x": (4, 3, 16)})).model.graph.output_parts
    assert parts["y"].tolist() == [[[0], [0], [0], [0], [1], [1]]]


@pytest.mark.parametrize("free", ["batch", None])
def test_a_batch_axis_that_was_freed_by_hand_stays_free(lab, free):
    text = "g (float[1, 5, 32] x) => (float[1, 5, 32] y) { t = Tanh (x) \n p = MatMul (t, w) \n y = Tanh (p) }"
    case = graphs.make(text, {"w": (32, 32)}, {"x": (12, 5, 32)})
    case.proto = onnx.shape_inference.infer_shapes(case.proto)
    for end in (*case.proto.graph.input, *case.proto.graph.output):
        end.type.tensor_type.shape.dim[0].CopyFrom(onnx.TensorShapeProto.Dimension(dim_param=free))
    bench = lab(case, batch=1)
    assert case.sqnr_of(bench.write(bench.recipe("dynamic", correct_bias=True)), 3) > 30
    assert case.sqnr_of(bench.write(bench.recipe("static", correct_bias=True)), 3) > 30


def test_an_axis_of_minus_one_is_free(lab):
    text = """g (float[1, 4, 1] x) => (float[?, ?, ?] y) {
        c = Conv <strides = [2], pads = [2, 2]> (x, w) \n shape = Shape (c) \n width = Gather (shape, two)
        wanted = Concat <axis = 0> (kept, width) \n y = Reshape (c, wanted) }"""
    case = graphs.make(text, {"w": (8, 4, 3), "two": [2], "kept": [0, 0]}, {"x": (4, 4, 9)})
    for index in (0, 2):
        case.proto.graph.input[0].type.tensor_type.shape.dim[index].dim_value = -1
    bench = lab(case)
    path = bench.write(bench.recipe())
    assert case.sqnr_of(path, 2) > 100
    assert list(onnx.load(path).graph.input) == list(case.proto.graph.input)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("factor", [0.7, 1.5])
def test_an_upgraded_resize_samples_the_same_pixels(lab, mode, factor):
    text = f'g (float[batch, 2, 9, 9] x) => (float[batch, 2, ?, ?] y) {{ y = Resize <mode = "{mode}"> (x, scales) }}'
    bench = lab(graphs.make(text, {"scales": [1, 1, factor, factor]}, {"x": (4, 2, 9, 9)}, opset=10))
    assert bench.case.sqnr_of(bench.write(bench.recipe())) > 100
