"""Plans from when ONNX's converter upgraded old opsets, and changed the names of nameless nodes."""

import json

import numpy as np
import onnx

import featherweight

# As that release wrote it for the model below.
RECIPE = {
    "rewrites": [],
    "layers": {"node_3_1": "dynamic"},
    "rescaling": "none",
    "alphas": [0.5],
    "observer": "minmax",
    "rounding": "nearest",
    "correct_bias": False,
}


def nameless(random):
    model = onnx.parser.parse_model("""
        <ir_version: 6, opset_import: ["": 9]> g (float[n, 64] x) => (float[n, 64] y) {
            a = Unsqueeze<axes = [1]>(x)
            b = Squeeze<axes = [1]>(a)
            c = Clip<min = -2.0, max = 2.0>(b)
            y = MatMul(c, w)
        }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(random.standard_normal((64, 64), np.float32), "w"))
    return model


def test_a_plan_finds_the_nameless_layers_of_an_old_opset(tmp_path):
    plan = {
        "version": 1,
        "source": "",
        "target": "",
        "recipe": RECIPE,
        "rewrites": [],
        "weights": {},
        "activations": {},
    }
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    model = nameless(random := np.random.default_rng(0))
    report = featherweight.compress(model, random.standard_normal((32, 64)), plan=tmp_path / "plan.json").report
    assert report.result.integer_kernels == 1
