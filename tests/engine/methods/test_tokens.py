"""Tokens that repeat each other merge for nothing, so a right merge changes nothing."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
import transformers

from featherweight.engine.backends.openvino.runtime import OpenVinoRuntime
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Recipe, Rewrite
from featherweight.engine.data.metrics import fidelity_db
from featherweight.engine.tuning.cut_harms import measure_cut_harms
from tests import graphs
from tests.token_graphs import stack

EXACT = "join_norms", "simplify_attention", "select_early"
JOINING = "merge_products", "fuse_attention", "fuse_residual_norms", "fuse_gelu"


def dials(lab, rewrites=()):
    return lab.planner.dials(Recipe(tuple(map(Rewrite, rewrites))))


def written(lab, cuts, rewrites=(), modes=("float",)):
    path = lab.write(replace(lab.recipe(*modes, rewrites=rewrites), cuts=cuts))
    onnx.checker.check_model(path, full_check=True)
    return path


@pytest.mark.parametrize(
    ("end", "rewrites", "opset"), [("first", EXACT + JOINING, 18), ("sliced", (), 17), ("mean", EXACT + JOINING, 18)]
)
def test_repeated_tokens_merge_for_nothing_at_any_batch_size(lab, end, rewrites, opset):
    lab = lab(stack(12, end, opset=opset))
    cuts = {"attended0/tokens": 60, "attended1/tokens": 30}
    path = written(lab, cuts, rewrites)
    assert min(lab.case.sqnr_of(path, size) for size in (1, 5)) > 70
    assert graphs.operators(path).count("MultiHeadAttention") == 3 * bool(rewrites)
    layers = lab.planner.stage(replace(lab.recipe("float", rewrites=rewrites), cuts=cuts)).model.graph.layers
    assert [layers[name].positions for name in ("attended0", "up0", "up1")] == [2 * 21, 2 * 13, 2 * 7]
    assert lab.case.sqnr_of(written(lab, {"attended0/tokens": 5}, rewrites)) < 25


@pytest.mark.parametrize("mode", ["dynamic", "static"])
def test_tokens_go_with_cut_heads_and_integer_kernels(lab, mode):
    lab = lab(graphs.twice(stack(200), -1, "wq0", "wk0", "wv0"), batch=20)
    cuts = {"attended0": 2, "attended0/tokens": 50, "attended1/tokens": 40}
    path = written(lab, cuts, EXACT + JOINING, (mode,))
    assert lab.case.sqnr_of(path) > 22
    assert graphs.operators(path).count("ArgMax") == 2
    assert not any(kernel.reads_weight and not kernel.integer for kernel in lab.kernels(path))


def test_openvino_merges_the_same_tokens(lab):
    pytest.importorskip("openvino")
    lab = lab(stack(6, "mean"))
    session, batches = (
        OpenVinoRuntime().open(written(lab, {"attended0/tokens": 60, "attended1/tokens": 30})),
        lab.case.batches(3),
    )
    # It may compute in bfloat16.
    assert fidelity_db(graphs.run(lab.case.proto, batches), [session.run(batch) for batch in batches]) > 35


def test_a_place_whose_attention_is_gone_leaves_its_merge_to_the_next(lab):
    lab = lab(graphs.changed(stack(12), np.zeros_like, "wv0"))
    path = written(lab, {"attended0": 0, "attended0/tokens": 60, "attended1/tokens": 40}, EXACT)
    assert graphs.operators(path).count("ArgMax") == 1
    assert lab.case.sqnr_of(path) > 50


@pytest.mark.parametrize("end", ["each", "each_flat"])
def test_outputs_for_each_token_forbid_merging(lab, end):
    assert not dials(lab(stack(4, end))).merges


@pytest.mark.parametrize(("mask", "offered"), [("padding", 2), ("causal", 0)])
def test_harms_are_measured_only_where_order_does_not_matter(lab, mask, offered):
    lab = lab(stack(8, "mean", mask, words=50, blocks=2))
    found = dials(lab)
    harms = measure_cut_harms(found.model, [found.by_name[x] for x in found.merges], lab.case.batches(8), Progress())
    assert len(harms) == offered
    for name, by_percent in harms.items():
        path = written(lab, {name: 30})
        assert -10 * np.log10(by_percent[30]) == pytest.approx(lab.case.sqnr_of(path, 8), abs=0.01)
        assert 0 == by_percent[100] < by_percent[90] < by_percent[30] < by_percent[5]


@pytest.mark.parametrize(
    ("cuts", "message"),
    [
        ({"attended0/tokens": 52}, r"keeps 52% at attended0/tokens, which can keep \[100, 95"),
        ({"attended0/tokens": 50, "attended1/tokens": 60}, "more tokens at attended1/tokens"),
        ({"down0/tokens": 50}, "nothing to cut there"),
    ],
)
def test_a_badly_edited_plan_is_refused(lab, cuts, message):
    with pytest.raises(InputError, match=message):
        lab(stack(4)).planner.check(Recipe(cuts=cuts))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("kind", "dynamo"), [("Bert", False), ("ViT", False), ("DistilBert", True)])
def test_both_exporters_files_merge_whatever_their_padding(lab, tmp_path, kind, dynamo):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.2}
    sizes |= {"intermediate_size": 64, "hidden_dim": 64, "vocab_size": 200, "image_size": 16, "patch_size": 4}
    task = "Image" if kind == "ViT" else "Sequence"
    model = getattr(transformers, f"{kind}For{task}Classification")(getattr(transformers, f"{kind}Config")(**sizes))
    images = {"pixel_values": np.random.default_rng(0).normal(size=(12, 3, 16, 16)).astype(np.float32)}
    rows = images if kind == "ViT" else graphs.encoder(12).rows
    axes = {key: {0: "batch"} if kind == "ViT" else {0: "batch", 1: "tokens"} for key in rows}
    options = {"dynamic_shapes" if dynamo else "dynamic_axes": axes, "input_names": list(rows), "dynamo": dynamo}
    example = {key: torch.from_numpy(x[:2]) for key, x in rows.items()}
    torch.onnx.export(model.eval(), (), tmp_path / "m.onnx", kwargs=example, verbose=False, **options)
    lab = lab(graphs.Case(onnx.load(tmp_path / "m.onnx"), rows))
    (name,) = dials(lab, EXACT).merges
    assert lab.case.sqnr_of(written(lab, {name: 100}, EXACT + JOINING), 3) > 70
    path = written(lab, {name: 50}, EXACT + JOINING)
    assert 5 < lab.case.sqnr_of(path) < 60

    alone = lab.case.batches()
    if kind != "ViT":
        alone = [{key: x[:, : row["attention_mask"].sum()] for key, x in row.items()} for row in alone]
    together = graphs.run(path, [rows])[0]
    apart = {key: np.concatenate([found[key] for found in graphs.run(path, alone)]) for key in together}
    assert fidelity_db([together], [apart]) > 70
