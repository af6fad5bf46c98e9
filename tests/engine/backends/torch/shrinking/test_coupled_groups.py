import pytest
import torch
import torch.nn.functional as F
from torch import nn

import featherweight
from featherweight.config import QuantizationAwareTrainingConfig
from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.shrinking.groups import coupled_groups
from featherweight.training import prepare_compression
from featherweight.utils.pytorch import load
from tests.engine.backends.torch.shrinking.helpers import Net, assert_same, checked, prune, zero_units


def excited_block():
    def forward(m, x):
        x = m.stem(x)
        inner = m.depthwise(m.norm(m.widen(x)).relu())
        inner = inner * m.excite(m.squeeze(inner.mean((2, 3))).relu()).sigmoid()[:, :, None, None]
        return m.head(m.up(x + m.narrow(inner)).permute(0, 2, 3, 1))

    return Net(
        forward,
        stem=nn.Conv2d(3, 6, 1),
        widen=nn.Conv2d(6, 12, 3, padding=1, groups=2),
        norm=nn.BatchNorm2d(12),
        depthwise=nn.Conv2d(12, 12, 3, padding=1, groups=12),
        squeeze=nn.Linear(12, 4),
        excite=nn.Linear(4, 12),
        narrow=nn.Conv2d(12, 6, 1),
        up=nn.ConvTranspose2d(6, 5, 2, stride=2),
        head=nn.Linear(5, 2),
    )


def test_every_zeroed_unit_goes():
    model, x = excited_block(), torch.randn(2, 3, 4, 4)
    groups = coupled_groups(model, Call.of(x))
    assert [group.units for group in groups] == [3, 6, 4, 5]
    roles = {(part.parameter, part.axis): part.role for part in groups[1].slices}
    assert roles["widen.weight", 0] == roles["excite.weight", 0] == "writes"
    assert roles["norm.bias", 0] == roles["depthwise.weight", 0] == "follows"
    assert roles["squeeze.weight", 1] == roles["narrow.weight", 1] == "reads"
    zero_units(model, groups, [0, 2])
    small = checked(model, x)
    assert [small.stem.out_channels, small.depthwise.groups, small.squeeze.out_features] == [2, 8, 2]
    assert (small.up.in_channels, small.up.out_channels, small.shrink_report.stayed) == (2, 3, ())


def test_a_module_in_training_with_quantization_is_not_disturbed():
    model, x = excited_block(), torch.randn(2, 3, 4, 4)
    manager = prepare_compression(model, QuantizationAwareTrainingConfig())
    manager.callbacks.on_train_begin()
    model(x).sum().backward()
    state = {name: value.clone() for name, value in model.state_dict().items()}
    assert len(coupled_groups(model, Call.of(x))) == 4
    torch.testing.assert_close(dict(model.state_dict()), state, rtol=0, atol=0)
    assert model.training


def attention(split):
    def forward(m, x):
        q, k, v = split(m, m.qkv(x)).permute(2, 0, 3, 1, 4)
        return m.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))

    return Net(forward, qkv=nn.Linear(6, 48), out=nn.Linear(16, 6), count=4, depth=4)


def test_the_head_count_is_told_from_an_equal_head_size():
    model, x = attention(lambda m, x: x.reshape(*x.shape[:2], 3, m.count, m.depth)), torch.randn(2, 5, 6)
    prune(model.qkv, slice(36, 40))  # the values of one head, whose bias the output layer takes over
    small = checked(model, x, torch.randn(1, 9, 6))
    assert (small.count, small.depth, small.qkv.out_features, type(small.count)) == (3, 4, 36, int)


@pytest.mark.parametrize("sizes", [(4, -1), (4, 4)])
def test_heads_that_forward_counts_itself_are_no_group(sizes):
    model, x = attention(lambda m, x: x.reshape(*x.shape[:2], 3, *sizes)), torch.randn(2, 5, 6)
    assert coupled_groups(model, Call.of(x)) == []
    prune(model.qkv, slice(32, 40))
    assert checked(model, x).qkv.out_features == 48


def transformer(name, implementation):
    library = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 4, "initializer_range": 0.3}
    sizes |= {"attn_implementation": implementation}
    if name == "ViTForImageClassification":
        sizes |= {"image_size": 8, "patch_size": 4, "intermediate_size": 24}
    elif name == "GPT2LMHeadModel":
        sizes |= {"vocab_size": 50, "n_inner": 24, "bos_token_id": 0, "eos_token_id": 0}
    else:
        sizes |= {"vocab_size": 50, "intermediate_size": 24, "num_key_value_heads": 2}
    kind = getattr(library, name)
    return kind(kind.config_class(**sizes)).eval()


def inputs_of(name, rows, tokens):
    if name == "ViTForImageClassification":
        return {"pixel_values": torch.randn(rows, 3, 8, 8)}
    mask = (torch.arange(tokens) < tokens - torch.arange(rows)[:, None]).long()
    return {"input_ids": torch.randint(50, (rows, tokens)), "attention_mask": mask}


@pytest.mark.parametrize("implementation", ["sdpa", "eager"])
@pytest.mark.parametrize(
    ("name", "units"),
    [("BertForMaskedLM", 4), ("GPT2LMHeadModel", 4), ("ViTForImageClassification", 4), ("LlamaForCausalLM", 2)],
)
def test_transformers_lose_heads_and_neurons_and_reload(name, units, implementation, tmp_path):
    model, example, other = transformer(name, implementation), inputs_of(name, 2, 6), inputs_of(name, 3, 9)
    groups = coupled_groups(model, Call.of(example))
    assert [(group.kind, group.units) for group in groups] == [("heads", units), ("channels", 24)]
    zero_units(model, groups, [1])
    small = checked(model, example, other)
    assert [group.units for group in coupled_groups(small, Call.of(example))][-1] == 23
    assert all("embeddings" in x.layer for x in small.shrink_report.stayed)  # the padding token's row is zeros
    counts = {getattr(x, key, None) for x in small.modules() for key in ("num_heads", "num_attention_heads")}
    assert counts <= {None, 3}
    featherweight.Model(small).save(tmp_path)
    assert_same(small, load(tmp_path, transformer(name, implementation)), other)
    if name in ("GPT2LMHeadModel", "LlamaForCausalLM"):
        prompt = {"input_ids": other["input_ids"][:1], "max_new_tokens": 3, "do_sample": False}
        assert torch.equal(small.generate(**prompt), model.generate(**prompt))
