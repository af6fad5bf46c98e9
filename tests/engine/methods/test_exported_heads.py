"""Attention as people write it. The output product ignores two of the four heads, so the right cut is exact."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from featherweight.engine.core.recipe import Recipe, Rewrite
from tests import graphs

EXACT = "join_norms", "simplify_attention", "select_early"
WIDTH, HEADS, SIZE, TOKENS = 32, 4, 8, 7


class Block(torch.nn.Module):
    def __init__(self, attend):
        super().__init__()
        self.attend, self.table = attend, torch.nn.Embedding(50, WIDTH)
        self.torchs = torch.nn.MultiheadAttention(WIDTH, HEADS)
        self.joint, self.out = torch.nn.Linear(WIDTH, 3 * WIDTH), self.torchs.out_proj
        self.apart = torch.nn.ModuleList(torch.nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.out.weight.data.view(WIDTH, HEADS, SIZE)[:, 0::2] = 0

    def forward(self, input_ids, attention_mask):
        return self.attend(self, self.table(input_ids), attention_mask)


def mixed(query, key, value, mask):
    """With a softmax that states its type, and a mask that is cut to the key's length."""
    hidden = (1.0 - mask[:, None, None, : key.shape[-2]]) * -1e9
    shares = torch.softmax(query @ key.transpose(-1, -2) * SIZE**-0.5 + hidden, -1, torch.float32)
    return (shares @ value).transpose(1, 2).flatten(2)


def by_head(tensor):
    return tensor.view(*tensor.shape[:2], -1, SIZE).transpose(1, 2)


def apart(block, x, mask):
    return x + block.out(mixed(*(by_head(layer(x)) for layer in block.apart), mask))


def split_and_flat(block, x, mask):
    def flat(layer, inputs):
        return layer(inputs.reshape(-1, WIDTH)).view(*inputs.shape[:2], -1)

    return x + flat(block.out, mixed(*map(by_head, flat(block.joint, x).split(WIDTH, 2)), mask))


def unbound(block, x, mask):
    value, query, key = block.joint(x).reshape(*x.shape[:2], 3, HEADS, SIZE).permute(2, 0, 3, 1, 4).unbind(0)
    found = torch.nn.functional.scaled_dot_product_attention(query, key, value, mask[:, None, None] == 1)
    return (x + block.out(found.transpose(1, 2).flatten(2)))[:, 0]


def torchs(need_weights):
    def attend(block, x, mask):
        turned = x.transpose(0, 1)
        return x + block.torchs(turned, turned, turned, mask == 0, need_weights)[0].transpose(0, 1)

    return attend


def tokens_first(block, x, mask):
    x = x.transpose(0, 1).tanh()
    return (x + block.torchs(x, x, x, mask == 0, need_weights=False)[0]).transpose(0, 1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("attend", "makers", "length"),
    [
        (apart, 3, 5),
        (split_and_flat, 1, 5),
        (unbound, 1, 5),
        *((attend, 1, TOKENS) for attend in (torchs(True), torchs(False), tokens_first)),  # exported at one length
    ],
)
def test_the_unused_heads_go(lab, tmp_path, attend, makers, length):
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    mask = (np.arange(TOKENS) < random.integers(2, TOKENS + 1, (24, 1))).astype(np.int64)
    rows = {"input_ids": random.integers(0, 50, mask.shape), "attention_mask": mask}
    example, axes = tuple(torch.from_numpy(x[:2]) for x in rows.values()), {0: "batch", 1: "tokens"}
    options = {"input_names": list(rows), "output_names": ["y"], "dynamic_axes": dict.fromkeys(rows, axes)}
    torch.onnx.export(Block(attend).eval(), example, tmp_path / "m.onnx", dynamo=False, **options)
    case = graphs.Case(onnx.load(tmp_path / "m.onnx"), rows)
    lab = lab(case, batch=4)

    ((name, bundle),) = lab.planner.dials(Recipe(tuple(map(Rewrite, EXACT)))).cutter.bundles.items()
    assert (bundle.kind, bundle.units, len(bundle.makers), bundle.is_residual) == ("heads", HEADS, makers, True)
    other_shape = graphs.Case(case.proto, {key: values[:3, :length] for key, values in rows.items()})
    for rewrites in (EXACT, (*EXACT, "merge_products", "fuse_attention")):
        path = lab.write(replace(lab.recipe("float", rewrites=rewrites), cuts={name: 2}))
        onnx.checker.check_model(path, full_check=True)
        assert min(case.sqnr_of(path), other_shape.sqnr_of(path)) > 80
        matrices = [x.dims for x in onnx.load(path).graph.initializer if len(x.dims) == 2 and x.dims[0] != 50]
        assert sum(map(np.prod, matrices)) == 2 * WIDTH * WIDTH
    assert case.sqnr_of(lab.write(replace(lab.recipe("float", rewrites=EXACT), cuts={name: 1}))) < 60
