import numpy as np
import pytest

from featherweight.engine.methods.correct_bias import corrected_bias
from tests import graphs


def sqnr(bench, *modes, **methods):
    return bench.case.sqnr_of(bench.write(bench.recipe(*modes, **methods)))


@pytest.mark.parametrize("rescaling", ["equalize", "smooth_folded", "smooth"])
@pytest.mark.parametrize("make", [graphs.mlp, graphs.encoder, graphs.residual_convnet, graphs.uneven_depthwise])
def test_rescaling_leaves_the_float_model_as_it_was(lab, make, rescaling):
    assert sqnr(lab(make()), rescaling=rescaling) > 100


def test_rescaling_passes_through_fused_operators(lab):
    bench, rewrites = lab(graphs.encoder()), ["join_norms", "fuse_attention", "fuse_residual_norms"]
    recipe = bench.recipe(rewrites=rewrites, rescaling="equalize")
    assert bench.planner.stage(recipe).model.graph.layers["attended"].upstream == "v"
    assert bench.planner.plan(recipe).rewrites[-1].name == "rescale_channels"
    assert bench.case.sqnr_of(bench.write(recipe)) > 100


@pytest.mark.parametrize("mode", ["static", "dynamic"])
def test_smoothing_rescues_outlier_channels_without_adding_a_node(lab, mode):
    bench = lab(graphs.outlier_channels())
    assert sqnr(bench, mode) < 12
    assert sqnr(bench, mode, rescaling="smooth") > 28
    assert "Mul" not in graphs.operators(bench.write(bench.recipe(rescaling="smooth")))


def test_smoothing_pays_for_a_mul_only_when_allowed(lab):
    sizes = np.geomspace(0.01, 100, 32)
    rng = np.random.default_rng(0)
    text = "g (float[batch, 32] x) => (float[batch, 8] y) { y = MatMul (x, w) }"
    bench = lab(
        graphs.make(text, {"w": rng.normal(size=(32, 8)) / sizes[:, None]}, {"x": rng.normal(size=(64, 32)) * sizes})
    )
    assert sqnr(bench, "static", rescaling="smooth_folded") < 10
    assert sqnr(bench, "static", rescaling="smooth") > 33


def test_smoothing_allows_for_the_values_of_padding(lab):
    """A channel that only padding uses must not be scaled up: the padding shares its range with real tokens."""
    rng = np.random.default_rng(0)
    table = rng.normal(size=(200, 32)) * np.geomspace(1e-3, 10, 32)
    table[0, 0] = 10
    case = graphs.encoder()
    next(x for x in case.proto.graph.initializer if x.name == "table").raw_data = table.astype("f").tobytes()
    bench = lab(case)
    assert sqnr(bench, "dynamic", rescaling="smooth") > sqnr(bench, "dynamic") - 1


def test_equalization_rescues_uneven_channels(lab):
    bench = lab(graphs.uneven_depthwise())
    assert sqnr(bench, "static") < 12
    assert sqnr(bench, "static", rescaling="equalize") > 30


@pytest.mark.parametrize(("method", "gain"), [({"rounding": "feedback"}, 10), ({"correct_bias": True}, 10)])
def test_weight_error_is_compensated_when_inputs_have_a_common_part(lab, method, gain):
    text = "g (float[batch, 64] x) => (float[batch, 32] y) { y = MatMul (x, w) }"
    bench = lab(graphs.make(text, {"w": (64, 32)}, {"x": np.random.default_rng(0).normal(3, 0.2, (128, 64))}))
    assert sqnr(bench, "weight_only", **method) > sqnr(bench, "weight_only") + gain


def test_the_corrected_bias_restores_the_mean_output():
    rng = np.random.default_rng(0)
    weights, mean, bias = rng.normal(size=(2, 3, 5)), rng.normal(size=(2, 5)), rng.normal(size=6)
    rounded = np.round(weights)
    before = np.einsum("gow,gw->go", weights, mean).ravel() + bias
    after = np.einsum("gow,gw->go", rounded, mean).ravel() + corrected_bias(bias, weights, rounded, mean)
    np.testing.assert_allclose(after, before, atol=1e-6)


@pytest.mark.parametrize("mode", ["static", "dynamic", "weight_only"])
def test_the_reported_layer_error_matches_the_runtime(lab, mode):
    text = "g (float[batch, 64] x) => (float[batch, 32] y) { y = MatMul (x, w) }"
    bench = lab(graphs.make(text, {"w": (64, 32)}, {"x": (128, 64)}), batch=1)
    recipe = bench.recipe(mode)
    noise = bench.planner.stage(recipe).noise(bench.model.graph.layers["y"], recipe, mode)
    assert -10 * np.log10(noise) == pytest.approx(sqnr(bench, mode), abs=0.2)
