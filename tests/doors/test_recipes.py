"""The recipes that change how an ONNX file is written."""

import numpy as np
from onnx import helper

from featherweight import PostTrainingQuantConfig
from featherweight.quantization import fit
from tests.doors.builders import IMAGE, Loader, build, cnn, constants, normal, operators, run

ROWS = normal(24, *IMAGE)


def forked():
    nodes = [
        helper.make_node("Conv", ["x", "k1"], ["a"], "left"),
        helper.make_node("Conv", ["x", "k2"], ["b"], "right"),
        helper.make_node("Add", ["a", "b"], ["y"]),
    ]
    weights = {"k1": normal(16, 3, 3, 3, seed=1), "k2": normal(16, 3, 3, 3, seed=2)}
    return build(nodes, weights, {"x": ["batch", *IMAGE]}, {"y": ["batch", 16, 6, 6]})


def written(model, **recipes):
    return fit(model, PostTrainingQuantConfig(recipes=recipes), Loader(ROWS))


def test_other_spellings_keep_the_results():
    plain = written(forked()).model
    dedicated, paired = (written(forked(), **{x: True}).model for x in ("dedicated_qdq_pair", "add_qdq_pair_to_weight"))
    assert operators(dedicated)["QuantizeLinear"] == operators(plain)["QuantizeLinear"] + 1
    assert operators(paired)["QuantizeLinear"] == operators(plain)["QuantizeLinear"] + 2
    assert {x.dtype for x in constants(paired).values() if x.ndim == 4} == {np.dtype(np.float32)}
    for other in (dedicated, paired):
        np.testing.assert_allclose(run(other, ROWS), run(plain, ROWS), atol=0.2)  # one step of an output


def test_a_convolution_whose_output_stays_in_float_has_only_integer_weights():
    result = written(cnn(), optypes_to_exclude_output_quant=["Conv", "MatMul"])
    assert result.q_config["layers"] == {"conv": "weight_only", "head": "static"}


def test_rewrites_can_be_turned_off():
    nodes = [helper.make_node("MatMul", ["x", "w"], ["a"], "fc"), helper.make_node("Gather", ["a", "0"], ["y"], axis=1)]
    model = build(nodes, {"w": normal(32, 32)}, {"x": ["batch", 6, 32]}, {"y": ["batch", 32]})
    model.graph.initializer.append(helper.make_tensor("0", 7, [], [0]))
    for level, rewrites in ((None, 1), ("DISABLE_ALL", 0)):
        conf = PostTrainingQuantConfig(recipes={"graph_optimization_level": level})
        assert len(fit(model, conf, Loader(normal(24, 6, 32))).q_config["rewrites"]) == rewrites
