"""Models with units that say the same thing twice, so that the right cut changes nothing."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
import transformers

from featherweight.engine.core.graph import unit_channels
from featherweight.engine.core.recipe import Recipe, Rewrite
from featherweight.engine.methods.cut_order import cut_order
from featherweight.engine.methods.moments import Moments
from tests import graphs
from tests.graphs import changed, redundant_encoder, twice

EXACT = "join_norms", "simplify_attention", "select_early"
JOINING = "merge_products", "fuse_attention", "fuse_gelu"


def bottleneck(rows=48):
    text = """g (float[batch, 16, 8, 8] x) => (float[batch, 16, 8, 8] y) {
        stem = Conv (x, w0)
        expand = Conv (stem, w1, b1)
        a = PRelu (expand, slope)
        depthwise = Conv <group = 32, pads = [1, 1, 1, 1]> (a, wd, bd)
        b = Relu (depthwise)
        middle = Conv <pads = [1, 1, 1, 1]> (b, w2)
        c = Sigmoid (middle)
        d = Mul (middle, c)
        last = Conv (d, w3, b3)
        y = Add (last, stem)
    }"""
    constants = {"w0": (16, 16, 1, 1), "w1": (32, 16, 1, 1), "b1": (32,), "slope": (32, 1, 1), "wd": (32, 1, 3, 3)}
    constants |= {"bd": (32,), "w2": (32, 32, 3, 3), "w3": (16, 32, 1, 1), "b3": (16,)}
    return twice(graphs.make(text, constants, {"x": (rows, 16, 8, 8)}), 0, "w1", "b1", "slope", "wd", "bd", "w2")


def bundles(lab, rewrites=()):
    found = lab.planner.dials(Recipe(tuple(map(Rewrite, rewrites)))).cutter.bundles.values()
    return [(x.kind, x.units, len(x.makers), x.is_residual) for x in found]


def cut_db(lab, cuts, rewrites=(), modes=("float",)):
    path = lab.write(replace(lab.recipe(*modes, rewrites=rewrites), cuts=cuts))
    onnx.checker.check_model(path, full_check=True)
    return lab.case.sqnr_of(path), path


@pytest.mark.parametrize("mask", ["none", "added", "filled"])
@pytest.mark.parametrize("rewrites", [(), EXACT + JOINING])
def test_repeated_heads_and_neurons_go_for_nothing(lab, mask, rewrites):
    lab = lab(redundant_encoder(mask=mask), batch=16)
    assert bundles(lab, rewrites[:3]) == [("heads", 4, 3, True), ("neurons", 64, 1, True)]
    assert cut_db(lab, {"attended": 2, "down": 32}, rewrites)[0] > 35
    assert cut_db(lab, {"attended": 1, "down": 16}, rewrites)[0] < 25


def test_channels_go_through_a_depthwise_layer_and_stay_on_integer_kernels(lab):
    lab = lab(bottleneck())
    assert bundles(lab) == [("channels", 32, 1, False), ("channels", 32, 1, True)]
    assert cut_db(lab, {"middle": 16, "last": 16})[0] > 45
    decibels, path = cut_db(lab, {"middle": 16, "last": 16}, modes=("static",))
    assert decibels > 25
    assert sum(kernel.integer for kernel in lab.kernels(path)) == 5


@pytest.mark.parametrize(
    ("case", "weights", "cuts", "gone"),
    [
        (graphs.encoder, "wv", {"attended": 0}, "Softmax"),
        (graphs.encoder, "w1", {"down": 0}, "Erf"),
        (bottleneck, "w3", {"middle": 8, "last": 0}, "PRelu"),
    ],
)
def test_a_block_that_adds_a_constant_goes_whole(lab, case, weights, cuts, gone):
    decibels, path = cut_db(lab(changed(case(), np.zeros_like, weights)), cuts)
    assert decibels > 50
    assert gone not in graphs.operators(path)


def test_a_later_bundle_makes_up_for_an_earlier_cut(lab):
    lab = lab(graphs.mlp(rows=2000), batch=100)
    cutter = lab.planner.dials(Recipe()).cutter
    cut, refit = cutter.repaired({"second": 24})
    arrays = lab.store.get(refit.tensors)
    own = replace(refit, tensors=lab.store.put({key: x for key, x in arrays.items() if key.startswith("second/")}))
    sliced, alone, both = (lab.case.sqnr_of(lab.write(Recipe(x))) for x in ((cut,), (cut, own), (cut, refit)))
    assert sliced + 2 < alone < both


def test_channels_that_anything_else_reads_are_left(lab):
    assert bundles(lab(graphs.residual_convnet())) == [("channels", 16, 1, True)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("kind", "dynamo"), [("Bert", False), ("DistilBert", True), ("T5Encoder", False)])
def test_both_exporters_files_are_cut(lab, tmp_path, kind, dynamo):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 4,
        "vocab_size": 50,
        "initializer_range": 0.2,
    }
    sizes |= {"intermediate_size": 64, "hidden_dim": 64, "d_ff": 64, "d_kv": 8, "feed_forward_proj": "gated-gelu"}
    config = getattr(transformers, f"{kind.removesuffix('Encoder')}Config")(**sizes)

    class Hidden(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = getattr(transformers, f"{kind}Model")(config)

        def forward(self, input_ids, attention_mask):
            return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state

    rows = graphs.encoder(200).rows
    rows["input_ids"] %= 50
    example, axes = (
        tuple(torch.from_numpy(x[:2]) for x in rows.values()),
        {key: {0: "batch", 1: "tokens"} for key in rows},
    )
    free = {"dynamic_shapes": axes} if dynamo else {"dynamic_axes": axes | {"y": {0: "batch", 1: "tokens"}}}
    names = {"input_names": list(rows), "output_names": ["y"]}
    torch.onnx.export(Hidden().eval(), example, tmp_path / "m.onnx", dynamo=dynamo, verbose=False, **names, **free)
    lab = lab(graphs.Case(onnx.load(tmp_path / "m.onnx"), rows), batch=8)
    # T5 has a gate, and a bias by position for each head, which must be cut with it.
    expected = [("heads", 4, 3), ("neurons", 64, 2 if kind == "T5Encoder" else 1)]
    assert [found[:3] for found in bundles(lab, EXACT)] == expected
    found = lab.planner.dials(Recipe(tuple(map(Rewrite, EXACT)))).cutter.bundles
    assert cut_db(lab, {name: x.units for name, x in found.items()}, EXACT)[0] > 60
    assert 8 < cut_db(lab, {name: x.units * 3 // 4 for name, x in found.items()}, EXACT)[0] < 60


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("seed", range(3))
def test_each_widths_error_is_what_least_squares_leaves(seed, width):
    rng = np.random.default_rng(seed)
    inputs, weights = rng.normal(size=(500, 48)) @ rng.normal(size=(48, 48)), rng.normal(size=(48, 5))
    counts = [48 // width, 32 // width, 8 // width, 0]
    order, outputs = cut_order(inputs.T @ inputs / 500, weights, width, counts), inputs @ weights

    def left(units):
        kept = inputs[:, unit_channels(units, width)]
        return np.square(outputs - kept @ np.linalg.lstsq(kept, outputs, rcond=None)[0]).sum() / 500

    assert [order.errors[count] for count in counts] == pytest.approx([left(order.kept(x)) for x in counts], 1e-6, 1e-6)
    assert order.errors[counts[1]] < min(left(rng.permutation(counts[0])[: counts[1]]) for _ in range(20))


def test_outputs_that_say_nothing_new_do_not_change_the_order():
    rng = np.random.default_rng(0)
    mixing, weights = rng.normal(size=(200, 48)), rng.normal(size=(48, 5))
    spread = weights @ np.linalg.qr(rng.normal(size=(100, 5)))[0].T
    narrow, wide = (cut_order(mixing.T @ mixing, x, 1, [48, 40, 16]) for x in (weights, spread))
    assert wide.units.tolist() == narrow.units.tolist()


def test_moments_fit_a_line_far_from_the_origin():
    rng, moments = np.random.default_rng(0), Moments()
    weights = rng.normal(size=(6, 3))
    for _ in range(30):
        inputs = (rng.normal(size=(100, 6)) + 1000).astype(np.float32)
        targets = (inputs @ weights + 7).astype(np.float32)
        inputs[0, 0] = np.nan
        moments.add(inputs, targets)
    found, bias = moments.ridge()
    np.testing.assert_allclose(found, weights, atol=0.002)
    np.testing.assert_allclose(inputs[1:] @ found + bias, targets[1:], atol=0.01)
