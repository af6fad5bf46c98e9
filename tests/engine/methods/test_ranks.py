"""Layers that see only a few directions of their input, so that the right factors change nothing."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.recipe import Recipe
from tests import graphs


def flat_rows(shape, axis):
    """They span 12 directions, away from the origin."""
    rng = np.random.default_rng(0)
    return np.moveaxis(rng.normal(size=(*shape, 12)) @ rng.normal(size=(12, 64)) + rng.normal(size=64), -1, axis)


def product(outputs):
    text = f"g (float[batch, 64] x) => (float[batch, {outputs}] y) {{ y = Gemm (x, w, b) }}"
    return graphs.make(text, {"w": (64, outputs), "b": (outputs,)}, {"x": flat_rows((400,), 1)})


def convolution():
    text = "g (float[batch, 64, 6, 6] x) => (float[batch, 96, 3, 3] y) { y = Conv <strides = [2, 2]> (x, w) }"
    return graphs.make(text, {"w": (96, 64, 1, 1)}, {"x": flat_rows((80, 6, 6), 1)})


@pytest.mark.parametrize(
    ("case", "mode"), [(product(48), "dynamic"), (product(128), "static"), (convolution(), "static")]
)
def test_factors_follow_the_data_and_stay_on_integer_kernels(lab, case, mode):
    lab = lab(case, batch=40)
    dials = lab.planner.dials(Recipe())
    path = lab.write(Recipe(cuts={"y/rank": 16}))
    onnx.checker.check_model(path, full_check=True)
    assert case.sqnr_of(path, 40) > 45
    recipe = dials.turned(lab.recipe(mode), {"y/rank": 16})
    lab.planner.check(recipe)
    path = lab.write(recipe)
    assert case.sqnr_of(path, 40) > 30
    assert [kernel.integer for kernel in lab.kernels(path) if kernel.reads_weight] == [True, True]


@pytest.mark.parametrize("outputs", [48, 128])
def test_a_ranks_error_is_the_least_that_any_factors_leave(lab, outputs):
    case = product(outputs)
    case.rows["x"] = np.random.default_rng(1).normal(size=(2000, 64)).astype(np.float32) * np.float32(0.9) ** np.arange(
        64, dtype=np.float32
    )
    lab = lab(case, batch=500)
    exact = graphs.run(case.proto, [case.rows])[0]["y"]
    powers = np.linalg.svd(exact - exact.mean(0), compute_uv=False) ** 2
    found = graphs.run(lab.write(Recipe(cuts={"y/rank": 16})), [case.rows])[0]["y"]
    assert np.square(found - exact).sum() == pytest.approx(powers[16:].sum(), rel=0.01)
    dial = lab.planner.dials(Recipe()).by_name["y/rank"]
    assert dial.errors()[16] == pytest.approx(powers[16:].sum() / powers.sum(), rel=0.1)
    (tried,) = dial.tried([16], [case.rows | {"y": exact}])
    np.testing.assert_allclose(tried["y"], found, atol=1e-4)


def test_a_plan_cannot_both_narrow_a_layer_and_factor_it(lab):
    lab = lab(graphs.mlp(width=128))
    with pytest.raises(InputError, match="both second and first/rank"):
        lab.planner.check(replace(Recipe(), cuts={"second": 64, "first/rank": 16}))
