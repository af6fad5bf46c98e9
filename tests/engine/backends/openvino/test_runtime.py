"""What OpenVINO does with our files, beyond the contract of every back end."""

import os
import subprocess
import sys

import numpy as np
import pytest

from featherweight.engine.backends.openvino.model import OpenVinoModel
from featherweight.engine.backends.openvino.runtime import OpenVinoRuntime
from featherweight.engine.core.errors import RuntimeFailure
from featherweight.engine.core.parallel import ordered_map
from featherweight.engine.core.recipe import Rewrite
from featherweight.engine.data.metrics import fidelity_db
from featherweight.engine.tuning.layer_times import count_kernels, layer_times
from tests import graphs


@pytest.fixture(scope="module")
def runtime():
    return OpenVinoRuntime()


def test_only_static_products_get_integer_kernels(lab, runtime):
    case = graphs.encoder()
    encoder, counts = lab(case), {}
    for mode in ("static", "dynamic", "weight_only"):
        path = encoder.write(encoder.recipe(mode))
        kernels = runtime.kernels(path, case.batches()[:2])
        counts[mode] = count_kernels(kernels)[0]
        times = layer_times(encoder.model.graph, kernels)
        assert all(times[name] for name, layer in encoder.model.graph.layers.items() if layer.kind == "linear")
        assert fidelity_db(graphs.run(path, case.batches()), list(map(runtime.open(path).run, case.batches()))) > 25
    assert counts == {"static": 7, "dynamic": 0, "weight_only": 0}


def test_a_rewritten_model_still_offers_only_what_suits_it(lab):
    encoder = lab(graphs.encoder())
    model = OpenVinoModel.of(encoder.model).rewritten([Rewrite("merge_products")], encoder.store)
    assert model.graph.layers["q+k+v"].modes == ("static", "weight_only", "float")
    assert not [option for option in model.optional_rewrites() if option.name.startswith("fuse")]


def test_outputs_keep_their_names_and_order_and_an_unused_input_is_taken(tmp_path, runtime):
    text = """g (float[batch, 4] x, float[batch] unused) => (float[batch, 4] z, float[batch, 4] b, int64[batch] a) {
        b = Relu (x)
        z = Identity (b)
        a = ArgMax <axis = 1, keepdims = 0> (x)
    }"""
    case = graphs.make(text, {}, {"x": [[1.0, -2.0, 3.0, 0.5]], "unused": (1,)})
    found = runtime.open(case.save(tmp_path)).run(case.rows)
    assert {name: x.tolist() for name, x in found.items()} == {"z": [[1, 0, 3, 0.5]], "b": [[1, 0, 3, 0.5]], "a": [2]}
    assert (list(found), found["a"].dtype) == (["z", "b", "a"], np.int64)


def test_other_threads_get_the_results_of_the_deployed_model(tmp_path, runtime):
    case = graphs.encoder()
    session = runtime.open(case.save(tmp_path))
    assert fidelity_db(list(map(session.run, case.batches())), list(ordered_map(session.run, case.batches()))) > 100


def test_failures_are_named(tmp_path, runtime):
    case = graphs.mlp()
    with pytest.raises(RuntimeFailure, match="OpenVINO cannot run"):
        runtime.open(case.save(tmp_path)).run({"x": np.zeros((1, 5), np.float32)})
    unknown = graphs.make("g (float[2] x) => (float[2] y) { y = local.Unheard (x) }", {}, {})
    with pytest.raises(RuntimeFailure, match=r"OpenVINO cannot load .*Unheard"):
        runtime.open(unknown.save(tmp_path))


def test_its_telemetry_is_never_loaded(tmp_path):
    script = (
        "import sys; from featherweight.engine.backends.openvino.library import openvino; openvino().convert_model;"
        "print([name for name in sys.modules if name.startswith('openvino_telemetry')])"
    )
    # Opted out, so that nothing is sent even if this test fails.
    environment = os.environ | {"HOME": str(tmp_path), "CI": "true", "OPENVINO_TELEMETRY_OPTOUT": "1"}
    printed = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True).stdout
    assert printed.strip() == b"[]"
    assert not list(tmp_path.iterdir())
