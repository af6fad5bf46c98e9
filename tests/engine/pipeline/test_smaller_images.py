"""A convolutional network on a smaller image: which models can, what they compute, and how far the search goes."""

import numpy as np
import onnx
import pytest
import torch

import featherweight
from featherweight.engine.backends.torch.tutoring.network import Network
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.data.metrics import fidelity_db
from featherweight.engine.tuning import choose_cuts
from featherweight.engine.tuning.timing import Timing
from featherweight.engine.tuning.workbench import Workbench
from tests import graphs

CONSTANTS = {"w1": (64, 3, 2, 2), "w2": (16, 64, 2, 2), "w3": (16, 16, 3, 3), "head": (16, 4), "square": (16, 16)}
CONSTANTS |= {"gain": (16,), "by_channel": (16, 1, 1), "by_place": (8, 8), "wide": (1024, 16), "huge": (16, 16, 7, 7)}
CONSTANTS |= {"sides": [2, 3], "channels": [1], "double": [1.0, 1, 2, 2], "edges": [0, 0, 1, 1, 0, 0, 1, 1]}
POOL = "pooled = GlobalAveragePool (last) \n flat = Flatten (pooled) \n y = MatMul (flat, head)"
ANY_SIZE = [
    "a = Conv <pads = [1, 1, 1, 1]> (map, w3) \n last = Add (a, map)",
    "a = ReduceMean (map, sides) \n b = Sigmoid (a) \n c = Mul (map, b) \n last = Mul (by_channel, c)",
    "a = Transpose <perm = [0, 2, 3, 1]> (map) \n b = LayerNormalization (a, gain) \n c = MatMul (b, square) \n"
    "last = Transpose <perm = [0, 3, 1, 2]> (c)",
    "a, b = Split <axis = 1, num_outputs = 2> (map) \n c = Concat <axis = 1> (b, a) \n last = Pad (c, edges)",
    "a = ReduceMean (map, channels) \n last = Sub (map, a)",
]
OWN_SIZE = [
    f"last = Add (map, by_place) \n {POOL}",
    f"last = Resize (map, , double) \n {POOL}",
    f"last = Concat <axis = 2> (map, map) \n {POOL}",
    f"last = AveragePool <kernel_shape = [8, 8]> (map) \n {POOL}",
    f"last = MatMul (map, by_place) \n {POOL}",
    "a = Flatten (map) \n b = MatMul (a, wide) \n y = MatMul (b, head)",
    "y = Relu (map)",
]


def convnet(tail=f"last = Relu (map) \n {POOL}", sides="32, 32", rows=8):
    """Its stride is 4. Each image is a plain colour with some grain, which a smaller image has less of."""
    stem = (
        "stem = Conv <strides = [2, 2]> (x, w1) \n active = Relu (stem) \n map = Conv <strides = [2, 2]> (active, w2)"
    )
    rng = np.random.default_rng(0)
    images = rng.normal(size=(rows, 3, 1, 1)) + 0.3 * rng.normal(size=(rows, 3, 32, 32))
    used = {name: value for name, value in CONSTANTS.items() if name in stem + tail}
    case = graphs.make(f"g (float[n, 3, {sides}] x) => (y) {{ {stem} \n {tail} }}", used, {"x": images})
    return graphs.Case(onnx.shape_inference.infer_shapes(case.proto), case.rows)


def offered(lab):
    return [x.widths for x in lab.planner.dials(Recipe()).resolutions.values() if len(x.widths) > 1]


def resized(images, *sides):
    return {"x": torch.nn.functional.interpolate(torch.tensor(images), sides, mode="bilinear").numpy()}


@pytest.mark.parametrize("middle", ANY_SIZE)
def test_the_model_gives_what_the_original_would_on_a_smaller_image(lab, middle):
    lab, free = lab(convnet(f"{middle} \n {POOL}")), convnet(f"{middle} \n {POOL}", "h, w")
    assert offered(lab) == [[100, 88, 77, 66, 56, 47, 39, 31, 25]]
    found = graphs.run(lab.write(Recipe(cuts={"stem/pixels": 47})), [lab.case.rows])
    assert fidelity_db(graphs.run(free.proto, [resized(free.rows["x"], 20, 24)]), found) > 90


@pytest.mark.parametrize("tail", OWN_SIZE)
def test_a_model_that_needs_its_size_keeps_it(lab, tail):
    assert not offered(lab(convnet(tail)))


def test_no_size_on_offer_leaves_a_map_empty(lab):
    assert offered(lab(convnet(f"last = Conv (map, huge) \n {POOL}"))) == [[100, 88, 77]]


def test_an_image_of_free_size_is_shrunk_by_the_same_share(lab):
    lab = lab(convnet(sides="h, w"))
    images = np.random.default_rng(1).normal(size=(3, 3, 49, 80)).astype(np.float32)
    found = graphs.run(lab.write(Recipe(cuts={"stem/pixels": 56})), [{"x": images}])
    assert fidelity_db(graphs.run(lab.case.proto, [resized(images, 36, 60)]), found) > 90


def test_it_runs_on_integer_kernels_and_in_torch(lab):
    lab, cuts = lab(convnet()), {"stem/pixels": 56}
    path = lab.write(lab.recipe("static", cuts=cuts))
    assert sum("QLinearConv" in kernel.op for kernel in lab.kernels(path)) == 2
    network = Network(lab.planner.stage(Recipe(cuts=cuts)).model, lab.store, torch.device("cpu"))
    found = {"y": network.run(lab.case.rows, ["y"])["y"].numpy()}
    assert fidelity_db(graphs.run(path, [lab.case.rows]), [found]) > 30


def test_the_search_takes_the_smallest_image_within_budget_and_cuts_keep_it(tmp_path, lab, monkeypatch):
    def cost(artifact):
        """Time goes with the image's pixels and the weights, whatever this machine is doing."""
        constants = onnx.load(artifact.path, load_external_data=False).graph.initializer
        step = next((onnx.numpy_helper.to_array(x).prod() for x in constants if x.name == "share"), 0.25**2)
        return float(step * sum(np.prod(x.dims) for x in constants))

    def race(bench, *artifacts, **_):
        return [Timing(1, 1, cost(artifacts[0]) / cost(x)) for x in artifacts]

    monkeypatch.setattr(Workbench, "race", race)
    monkeypatch.setattr(choose_cuts, "_MOST_CANDIDATES", 1)
    case, out = convnet(rows=200), tmp_path / "out"
    lab = lab(case)
    scores = {x: case.sqnr_of(lab.write(Recipe(cuts={"stem/pixels": x}))) for x in offered(lab)[0][1:]}
    limit = (min(score for percent, score in scores.items() if percent > 31) + scores[31]) / 2
    result = featherweight.compress(
        case.proto, case.rows, eval_data=case.rows, methods="prune", min_score=limit, out=out
    )
    assert result.plan.recipe.cuts["stem/pixels"] == 39
    assert "images shrunk to 39% of their pixels" in result.report.methods
    assert "shrinks the image itself" in (out / "report.html").read_text()
    last = result.report.trials[-1].recipe["cuts"]
    assert len(last) > 1 and last["stem/pixels"] == 39

    again = featherweight.compress(case.proto, case.rows, plan=out / "plan.json", min_score=20)
    assert case.sqnr_of(again.model) == pytest.approx(case.sqnr_of(result.model), abs=0.2)


def test_a_size_goal_leaves_the_image_alone():
    case = convnet(rows=100)
    report = featherweight.compress(case.proto, case.rows, methods="prune", goal="size", min_score=10).report
    cuts = [trial.recipe["cuts"] for trial in report.trials if "cuts" in trial.recipe]
    assert cuts and not any("stem/pixels" in x for x in cuts)
