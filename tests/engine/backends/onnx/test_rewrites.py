import numpy as np
import onnx
import pytest

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.recipe import Recipe, Rewrite
from tests import graphs

EXACT_DB = 100


def rewritten(bench, *names):
    path = bench.write(bench.recipe(rewrites=names))
    assert min(bench.case.sqnr_of(path, size) for size in (1, 3)) > EXACT_DB
    shorter = graphs.Case(bench.case.proto, {name: rows[:, :5] for name, rows in bench.case.rows.items()})
    assert shorter.sqnr_of(path) > EXACT_DB
    return graphs.operators(path)


@pytest.mark.parametrize("mask", graphs.MASKS)
def test_all_rewrites_together_are_exact(lab, mask):
    bench = lab(graphs.encoder(mask=mask))
    operators = rewritten(bench, *(option.name for option in bench.model.optional_rewrites()))
    assert {"SkipLayerNormalization", "Gelu", "Split"} <= set(operators)
    assert not {"Erf", "Pow"} & set(operators)
    # Only the plain form gives zeros for a row that is masked whole with infinities.
    assert ("MultiHeadAttention" in operators) == (mask != "infinite")


@pytest.mark.parametrize("mask", graphs.MASKS)
def test_the_nan_guard_stays_only_where_it_can_matter(lab, mask):
    assert ("IsNaN" in rewritten(lab(graphs.encoder(mask=mask)), "simplify_attention")) == (mask == "infinite")


@pytest.mark.parametrize("mask", ["none", "added", "filled"])
def test_attention_fuses_for_every_query(lab, mask):
    assert "Softmax" not in rewritten(lab(graphs.encoder(mask=mask)), "fuse_attention")


@pytest.mark.parametrize(
    "select",
    [
        "token = Gather <axis = 1> (out, first)",
        "token = Gather <axis = 1> (out, final)",
        "one_token = Slice (out, at2, at3, axis1) \n token = Squeeze (one_token, axis1)",
    ],
)
def test_only_keys_and_values_are_computed_for_every_token(lab, select):
    bench = lab(graphs.encoder(select=select))
    rewritten(bench, "select_early")
    layers = bench.planner.stage(Recipe((Rewrite("select_early"),))).model.graph.layers
    per_row = {name: layers[name].positions // 2 for name in ("q", "k", "v", "attended", "up", "down")}
    assert per_row == {"q": 1, "k": 12, "v": 12, "attended": 1, "up": 1, "down": 1}


def test_a_pooled_output_needs_every_token(lab):
    bench = lab(graphs.encoder(select="token = ReduceMean <keepdims = 0> (out, axis1)"))
    assert bench.model.rewritten([Rewrite("select_early")], bench.store) is bench.model


def test_a_lookalike_that_mixes_heads_is_left_alone(lab):
    case = graphs.encoder(mask="none", key_order="0, 2, 3, 1")
    reshape = next(node for node in case.proto.graph.node if node.name == "ks")
    transpose = next(node for node in case.proto.graph.node if node.name == "kt")
    case.proto.graph.initializer.append(
        onnx.helper.make_tensor("interleaved", onnx.TensorProto.INT64, [4], [0, 0, 8, 4])
    )
    reshape.input[1], transpose.attribute[0].ints[:] = "interleaved", [0, 3, 2, 1]
    bench = lab(case)
    assert bench.model.rewritten([Rewrite("fuse_attention")], bench.store) is bench.model


def test_merging_names_its_parts_and_spares_the_layers_it_is_told_to(lab):
    bench = lab(graphs.encoder())
    assert "q+k+v" in bench.model.rewritten([Rewrite("merge_products")], bench.store).graph.layers
    assert {"q+v", "k"} <= bench.model.rewritten([Rewrite("merge_products", ("k",))], bench.store).graph.layers.keys()


def test_a_separated_residual_is_not_fused_by_the_runtime(lab):
    bench = lab(graphs.encoder())
    path = bench.write(bench.recipe(rewrites=["join_norms", "separate_residual_norms"]))
    assert [kernel.op for kernel in bench.kernels(path)].count("LayerNormalization") == 2


def test_standard_ops_offers_no_rewrite_that_leaves_the_standard(lab):
    bench = lab(graphs.encoder(), standard_ops=True)
    names = [option.name for option in bench.model.optional_rewrites()]
    model = onnx.load(bench.write(bench.recipe("dynamic", "weight_only", rewrites=names)))
    assert {node.domain for node in model.graph.node} == {""}


def test_standard_ops_refuses_a_plan_with_a_rewrite_that_leaves_the_standard(lab):
    with pytest.raises(InputError, match="fuse_gelu"):
        lab(graphs.encoder(), standard_ops=True).recipe(rewrites=["fuse_gelu"])


def attention(softmax="shares = Softmax (scores)", joined=(0, 0, 32), fill=0.0):
    text = f"""g (float[batch, tokens, 32] x) => (float[{", ".join("?" * len(joined))}] y) {{
        split = Reshape (x, by_head)
        heads = Transpose <perm = [0, 2, 1, 3]> (split)
        keys = Transpose <perm = [0, 2, 3, 1]> (split)
        scores = MatMul (heads, keys)
        {softmax}
        mixed = MatMul (shares, heads)
        back = Transpose <perm = [0, 2, 1, 3]> (mixed)
        context = Reshape (back, joined)
        y = MatMul (context, w)
    }}"""
    constants = {"by_head": [0, 0, 4, 8], "joined": list(joined), "w": (32, 32), "fill": fill, "never": [False]}
    return graphs.make(text, constants, {"x": np.random.default_rng(0).normal(0, 0.5, (6, 7, 32))})


UPGRADED_SOFTMAX = """shape = Shape (scores) \n rows = Flatten <axis = 3> (scores)
    flat = Softmax (rows) \n shares = Reshape (flat, shape)"""


@pytest.mark.parametrize("case", [attention(UPGRADED_SOFTMAX), attention(joined=(-1, 32))], ids=["upgraded", "gemm"])
def test_attention_is_found_past_flattened_tensors(lab, case):
    bench = lab(case)
    assert "Softmax" not in rewritten(bench, "fuse_attention")
    assert "Softmax" not in rewritten(bench, "simplify_attention", "fuse_attention")


@pytest.mark.parametrize("fill", [-1e4, -1e9])
def test_a_row_that_is_filled_whole_stays_uniform(lab, fill):
    bench = lab(attention("masked = Where (never, scores, fill) \n shares = Softmax (masked)", fill=fill))
    rewritten(bench, "simplify_attention")


@pytest.mark.parametrize(
    ("activation", "left"),
    [
        ("a = Add (h, three) \n c = Clip (a, zero, six) \n m = Mul (h, c) \n y = Div (m, six)", ["HardSigmoid", "Mul"]),
        (
            "a = Add (three, h) \n c = Clip (a, zero, six) \n m = Mul (c, h) \n y = Mul (m, sixth)",
            ["HardSigmoid", "Mul"],
        ),
        ("a = Add (h, three) \n c = Clip (a, zero, six) \n y = Div (c, six)", ["HardSigmoid"]),
        ("y = HardSwish (h)", ["HardSigmoid", "Mul"]),
        ("a = Add (h, three) \n c = Clip (a, zero) \n y = Div (c, six)", ["Add", "Clip", "Div"]),
        ("a = Add (h, three) \n c = Clip (a, zero, three) \n y = Div (c, six)", ["Add", "Clip", "Div"]),
    ],
)
def test_hard_sigmoids_are_joined_however_they_are_spelled(lab, activation, left):
    constants = {"zero": 0.0, "three": 3.0, "six": 6.0, "sixth": 1 / 6}
    text = f"g (float[batch, n] x) => (float[batch, n] y) {{ h = Add (x, x) \n {activation} }}"
    assert rewritten(lab(graphs.make(text, constants, {"x": (12, 40)})), "join_hard_sigmoids") == ["Add", *left]
